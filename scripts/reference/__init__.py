"""The parts of write_reference.py."""
