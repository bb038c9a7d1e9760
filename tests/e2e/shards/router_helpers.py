"""Shard maps and queries that several router test modules use."""

SYSBENCH_NAMESPACES = (
    "namespaces: [{namespace: sbtest1, index: id, default_shard: 0, keys:"
    " [{shard_id: 1, values: [[450, 500]]}, {shard_id: 2, values: [[501, 550]]}]}]\n"
)


def fetch_user_names(cluster):
    """Returns users.name from all shards in shard order, bypassing the router."""
    return sum(cluster.fetch_column_by_shard("SELECT name FROM users"), [])
