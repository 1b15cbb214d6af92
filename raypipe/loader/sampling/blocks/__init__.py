"""The order of `shuffle="blocks"`. docs/development.md says how its parts fit together.

Stored states hold positions in this order, so it must never change.
"""
