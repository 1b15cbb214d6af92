"""The records behind a dataset (`records`), their place in its folder (`layout`) and access to them."""
