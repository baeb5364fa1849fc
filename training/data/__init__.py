"""Reading training data once, and drawing batches from it."""
