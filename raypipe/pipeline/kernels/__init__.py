"""Loops over text that Numba compiles. Import them only where they run: Numba takes time to load."""
