"""Nearest neighbours within one shard, and the choice of the shards and cells to probe."""
