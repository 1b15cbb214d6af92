"""The shards that a loader reads: their catalog, fetching and cache."""
