"""The records behind a dataset (`records`) and their place in its folder (`store`)."""
