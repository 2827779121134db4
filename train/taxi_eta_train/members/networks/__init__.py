"""The embedding networks and the FT-Transformer."""
