"""Shard files, versions, and the indexes and card by which other tools find them."""
