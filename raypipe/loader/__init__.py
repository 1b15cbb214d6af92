"""Batches for a trainer. Nothing here imports Ray."""
