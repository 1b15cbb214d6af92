"""The dedup pass, which also counts repeated ids. Start at `rounds`."""
