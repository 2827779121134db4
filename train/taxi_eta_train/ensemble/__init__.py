"""The blend of per-trip members, and the interval and validation code that all models share."""
