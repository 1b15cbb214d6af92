"""Choices that need to see every document."""
