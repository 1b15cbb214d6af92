"""Rows to the tensors of a batch."""
