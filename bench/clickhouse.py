"""Compares `shunt clickhouse rebalance` with a full rewrite and with INSERT SELECT."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.clickhouse_baselines import copy_with_insert_select, rewrite_table
from bench.clickhouse_tables import Dataset, EventTable
from bench.measurement import Measurement, compare_durations
from bench.timed_run import create_temp_directory, run_shunt
from lab.clickhouse import Cluster, ClusterConfig, LegacyNode, Shard, build_noop_guard_sql
from lab.zookeeper import ZooKeeper

CASES = {
    "main": Dataset("100M rows", 100_000_000, partition_count=12, parts_per_partition=4),
    "wide": Dataset(
        "100 columns, 9.6M rows", 9_600_000, partition_count=4, parts_per_partition=4, is_wide=True
    ),
    "small-partitions": Dataset(
        "2,000 partitions, 48M rows", 48_000_000, partition_count=2000, parts_per_partition=1
    ),
    "one-part": Dataset(
        "one part of 40M rows",
        40_000_000,
        partition_count=1,
        parts_per_partition=1,
        source_shard_count=1,
    ),
    "replicated": Dataset(
        "replicated, 60M rows",
        60_000_000,
        partition_count=6,
        parts_per_partition=3,
        source_shard_count=2,
    ),
}
SHARDING_KEY = "cityHash64(user)"
SHELL_FLAGS = ["--shell", "sh -c"]

# A baseline's name, the function that runs it, and shunt's target speedup over it.
Baseline = tuple[str, Callable[[EventTable], None], float]


@contextlib.contextmanager
def start_cluster(directory: Path, case_name: str) -> Iterator[tuple[EventTable, list[str]]]:
    """Yields the loaded table and the extra flags that shunt needs for the cluster."""
    dataset = CASES[case_name]
    if case_name != "replicated":
        with Cluster(directory, dataset.source_shard_count + 1) as cluster:
            shards = cluster.build_shards(*[1] * len(cluster.nodes))
            cluster.start(ClusterConfig({"bench": shards}, ["db.local"]))
            cluster.query_all_nodes(build_noop_guard_sql("db.local"))
            yield EventTable(shards, dataset), []
        return
    zookeeper = ZooKeeper(directory / "zookeeper")
    with Cluster(directory, 6, LegacyNode) as cluster, contextlib.ExitStack() as exit_stack:
        exit_stack.callback(zookeeper.kill)
        zookeeper.start()
        shards = [Shard(cluster.nodes[i : i + 2]) for i in (0, 2, 4)]
        cluster.start(ClusterConfig({"bench": shards}, zookeeper=zookeeper))
        yield EventTable(shards, dataset), ["--allow-inexact-reads", *cluster.get_node_flags()]


def measure_duration(table: EventTable, move_rows: Callable[[EventTable], object]) -> float:
    os.sync()
    start_time = time.monotonic()
    move_rows(table)
    os.sync()  # The duration includes flushing the moved rows to disk.
    return time.monotonic() - start_time


def compare_with_baselines(
    table: EventTable,
    directory: Path,
    key_label: str,
    sharding_key: str,
    flags: list[str],
    *baselines: Baseline,
) -> Iterator[Measurement]:
    workload = f"ClickHouse: {table.dataset.title}, {key_label}"
    run_results = []
    table.reset_data(sharding_key)
    expected_checksum = table.compute_checksum()
    shunt_seconds = measure_duration(
        table,
        lambda _: run_results.append(
            run_shunt(
                directory,
                "clickhouse",
                "rebalance",
                table.nodes[0].url,
                "db.events",
                "--execute",
                *flags,
            )
        ),
    )
    if table.compute_checksum() != expected_checksum:
        sys.exit(f"{workload}: the row count or checksum of db.events changed during the rebalance")
    notes = run_results[0].resource_summary
    for baseline_name, run_baseline, target_ratio in baselines:
        table.reset_data(sharding_key)
        yield compare_durations(
            workload,
            shunt_seconds,
            baseline_name,
            measure_duration(table, run_baseline),
            target_ratio,
            notes,
        )
        notes = ""


def run_suite(suite_directory: Path, case_names: list[str]) -> Iterator[Measurement]:
    insert_select_baseline: Baseline = ("INSERT SELECT", copy_with_insert_select, 3)
    for case_name in case_names:
        with create_temp_directory(suite_directory) as directory, start_cluster(
            directory, case_name
        ) as (table, flags):
            if table.is_legacy:
                yield from compare_with_baselines(
                    table, directory, "no key", "rand()", flags, insert_select_baseline
                )
                continue
            yield from compare_with_baselines(
                table,
                directory,
                "no key",
                "rand()",
                SHELL_FLAGS,
                ("Rewrite", rewrite_table, 10),
                insert_select_baseline,
            )
            yield from compare_with_baselines(
                table, directory, "by key", SHARDING_KEY, [], ("Rewrite", rewrite_table, 2)
            )
