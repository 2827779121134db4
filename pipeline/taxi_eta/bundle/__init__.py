"""The bundle, a trained model on disk: its format, location, migration and publication."""
