"""Boosted trees, from LightGBM or XGBoost."""
