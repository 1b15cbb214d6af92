"""Rows to the bytes of one shard, and back."""
