"""Care of a stored dataset: `verify`, `gc`, `pins` and `export`. None of them needs Ray."""
