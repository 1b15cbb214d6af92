"""Which rows each rank gets in each step. Nothing here reads tokens."""
