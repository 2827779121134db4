"""Feature declarations, the tables that hold their values, and the training dataset."""
