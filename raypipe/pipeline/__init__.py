"""A build: list inputs, plan units, run them on Ray Data, publish a version."""
