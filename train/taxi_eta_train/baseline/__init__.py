"""The baseline: log duration as a sum of regularized effects, and the traffic index."""
