"""The documents pass: read a unit's input, apply the steps, and tokenize. Start at `run.py`."""
