"""Rebalances three million rows from three shards to four while a client runs read queries."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lab import downloads
from lab.clickhouse import Cluster, ClusterConfig, build_noop_guard_sql
from lab.read_checker import ReadChecker

REPOSITORY_ROOT = Path(__file__).parents[1]
SHUNT_BINARY = REPOSITORY_ROOT / os.environ.get("SHUNT_LAB_BINARY", "build/shunt")
FLIGHT_COLUMNS = (
    "(date DateTime, delay Int32, distance Int32, origin LowCardinality(String),"
    " destination LowCardinality(String))"
)


def load_flights(cluster: Cluster) -> None:
    cluster.query_all_nodes(build_noop_guard_sql("demo.flights_local"))
    for node in cluster.nodes[:3]:
        node.query("CREATE DATABASE demo")
        node.query(
            f"CREATE TABLE demo.flights_local {FLIGHT_COLUMNS} ENGINE = MergeTree"
            " PARTITION BY toYYYYMM(date) ORDER BY (origin, date)"
        )
        node.query(
            f"CREATE TABLE demo.flights {FLIGHT_COLUMNS}"
            " ENGINE = Distributed(flights, demo, flights_local, rand())"
        )
    first_node = cluster.nodes[0]
    user_files_directory = first_node.data_directory / "user_files"
    user_files_directory.mkdir(exist_ok=True)
    shutil.copy(downloads.fetch_flights_dataset(), user_files_directory / "flights.parquet")
    first_node.query(
        f"CREATE TABLE demo.loader {FLIGHT_COLUMNS}"
        " ENGINE = Distributed(before, demo, flights_local, rand())"
    )
    for batch_index in range(4):
        first_node.query(
            f"INSERT INTO demo.loader SELECT * FROM file('{user_files_directory}/flights.parquet')"
            f" WHERE toDayOfMonth(date) % 4 = {batch_index}",
            distributed_foreground_insert=1,
        )
    first_node.query("DROP TABLE demo.loader")
    fourth_node = cluster.nodes[3]
    fourth_node.query("CREATE DATABASE demo")
    for table in "flights_local", "flights":
        fourth_node.query(first_node.query(f"SHOW CREATE TABLE demo.{table} FORMAT TSVRaw"))


@contextlib.contextmanager
def start_flights_cluster(directory: Path) -> Iterator[Cluster]:
    print("Starting 4 ClickHouse nodes and loading the US flights dataset into 3.", flush=True)
    with Cluster(directory, 4) as cluster:
        cluster.start(
            ClusterConfig(
                {
                    "flights": cluster.build_shards(1, 1, 1, 1),
                    "before": cluster.build_shards(1, 1, 1),
                },
                ["demo.flights_local"],
            )
        )
        load_flights(cluster)
        yield cluster


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        start_flights_cluster(Path(directory)) as cluster,
    ):

        def run_shunt(subcommand: str, *flags: str) -> None:
            print(f"\n$ shunt clickhouse {subcommand} URL demo.flights", *flags, flush=True)
            subprocess.run(
                [
                    SHUNT_BINARY,
                    "clickhouse",
                    subcommand,
                    cluster.nodes[0].url,
                    "demo.flights",
                    *flags,
                ],
                env={"XDG_STATE_HOME": directory},
                check=True,
            )

        run_shunt("status")
        run_shunt("rebalance", "--shell", "sh -c")
        with ReadChecker(
            cluster.nodes,
            ["SELECT count() FROM demo.flights", "SELECT sum(cityHash64(*)) FROM demo.flights"],
        ) as read_checker:
            run_shunt("rebalance", "--shell", "sh -c", "--execute")
        run_shunt("status")
        print(
            f"\nConcurrent queries: {read_checker.match_count} correct results,"
            f" {len(read_checker.mismatches)} incorrect results,"
            f" {len(read_checker.errors)} errors."
        )
        sys.exit(1 if read_checker.mismatches else 0)


if __name__ == "__main__":
    main()
