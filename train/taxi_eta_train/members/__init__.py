"""The models that correct the baseline. `kinds.py` lists them."""
