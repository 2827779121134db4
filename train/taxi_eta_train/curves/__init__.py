"""The curve models, which are fitted on every trip and predict a pair's whole day in one pass."""
