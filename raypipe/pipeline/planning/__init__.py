"""From a config to tasks: the recipe, the units, and what has changed since the last version."""
