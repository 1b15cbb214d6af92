"""A unit's documents: read, put through the steps, tokenized and held to the limits on length."""
