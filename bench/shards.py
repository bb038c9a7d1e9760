"""Compares the router with direct connections, HAProxy and Spider, on three MariaDB shards."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from bench.measurement import Measurement, compare_durations, compare_rates, format_duration
from bench.sysbench import SBTEST_DDL, SERVER_OPTIONS, build_sbtest_insert, measure_transaction_rate
from lab.mysql import Client, MariaDb
from lab.shards import (
    PASSWORD,
    USER,
    HaProxy,
    Router,
    build_shards_yaml,
    create_database,
    fetch_spider_plugins,
    run_sysbench,
)

ROW_COUNT, STREAM_ROW_COUNT, CLIENT_COUNT = 300_000, 10_000_000, 1000
ROWS_PER_SHARD = ROW_COUNT // 3
REPETITION_COUNT, RUN_SECONDS = 3, 3
SHARD_OPTIONS = [*SERVER_OPTIONS, "--max-connections=1200", "--innodb-flush-log-at-trx-commit=2"]
NAMESPACES_YAML = f"""\
namespaces:
  - namespace: sbtest1
    index: id
    default_shard: 0
    keys: [{{shard_id: 1, values: [[{ROWS_PER_SHARD + 1}, {2 * ROWS_PER_SHARD}]]}},
           {{shard_id: 2, values: [[{2 * ROWS_PER_SHARD + 1}, {ROW_COUNT}]]}}]
  - namespace: events
    index: bucket
    default_shard: 0
    keys: [{{shard_id: 1, values: [1]}}, {{shard_id: 2, values: [2]}}]
"""
SCATTER_QUERIES = {
    "top 10 by an indexed column": "SELECT id, c FROM sbtest1 ORDER BY k DESC LIMIT 10",
    "top 10 by a text column": "SELECT id, c FROM sbtest1 ORDER BY c LIMIT 10",
    "sum of 100 rows": "SELECT SUM(id), AVG(k) FROM sbtest1 WHERE k < 100",
    "100 groups": "SELECT k % 100 g, COUNT(*), AVG(id), MAX(c) FROM sbtest1 GROUP BY g",
    "30,000 groups": "SELECT k % 30000 g, SUM(id) s FROM sbtest1 GROUP BY g ORDER BY s, g LIMIT 10",
}


class RouterBenchmark:
    """Three servers, each with one shard of the database `bench` and a full copy in `unsharded`."""

    def __init__(self, exit_stack: ExitStack, directory: Path) -> None:
        self._exit_stack, self._directory = exit_stack, directory
        self.shards = [
            exit_stack.enter_context(MariaDb(directory / f"shard{i}", *SHARD_OPTIONS))
            for i in range(3)
        ]
        for i, server in enumerate(self.shards):
            self._load_database(server, "bench", i * ROWS_PER_SHARD + 1, (i + 1) * ROWS_PER_SHARD)
            self._load_database(server, "unsharded", 1, ROW_COUNT)
        self._map_path = directory / "sharding.conf"
        self._map_path.write_text(
            "version: 1\n"
            + NAMESPACES_YAML
            + build_shards_yaml(
                {i: [(server.port, "bench")] for i, server in enumerate(self.shards)}
            )
        )
        self._router_count = 0

    @staticmethod
    def _load_database(server: MariaDb, database: str, first_id: int, last_id: int) -> None:
        create_database(server, database)
        with server.connect(database) as client:
            client(
                SBTEST_DDL,
                build_sbtest_insert(first_id, last_id, ROW_COUNT),
                "ANALYZE TABLE sbtest1",
                "CREATE TABLE events (id INT PRIMARY KEY, bucket TINYINT, note CHAR(32))",
            )

    def start_router(self) -> Router:
        self._router_count += 1
        return self._exit_stack.enter_context(
            Router(self._directory / f"router{self._router_count}", self._map_path)
        )

    def _start_spider(self) -> MariaDb:
        server = self._exit_stack.enter_context(
            MariaDb(
                self._directory / "spider", *SHARD_OPTIONS, f"--plugin-dir={fetch_spider_plugins()}"
            )
        )
        create_database(server, "bench")
        partition_definitions = ", ".join(
            f"PARTITION p{i} VALUES LESS THAN ({(i + 1) * ROWS_PER_SHARD + 1}) COMMENT ="
            ' \'host "127.0.0.1",'
            f' port "{shard.port}", user "{USER}", password "{PASSWORD}", database "bench"\''
            for i, shard in enumerate(self.shards)
        )
        with server.connect("bench") as client:
            client(
                "INSTALL SONAME 'ha_spider'",
                f'{SBTEST_DDL} ENGINE = Spider COMMENT = \'wrapper "mysql", table "sbtest1"\''
                f" PARTITION BY RANGE (id) ({partition_definitions})",
            )
        return server

    @cached_property
    def endpoints(self) -> dict[str, tuple[int, str]]:
        """The port and database of the router and of each baseline. The first use starts them."""
        ports = [server.port for server in self.shards]
        single_backend_proxy = self._exit_stack.enter_context(
            HaProxy(self._directory / "single_backend", ports[0])
        )
        round_robin_proxy = self._exit_stack.enter_context(
            HaProxy(self._directory / "round_robin", *ports)
        )
        return {
            "direct": (ports[0], "unsharded"),
            "HAProxy to 1": (single_backend_proxy.port, "unsharded"),
            "HAProxy to 3": (round_robin_proxy.port, "unsharded"),
            "shunt": (self.start_router().port, "bench"),
            "Spider": (self._start_spider().port, "bench"),
        }

    def measure_throughput(
        self, title: str, script: str, prepared_statement_mode: str, target_ratio: float | None
    ) -> Iterator[Measurement]:
        """Runs `script` on the endpoints in interleaved order, and compares their median rates."""
        rate_samples: dict[str, list[float]] = {name: [] for name in self.endpoints}
        for _ in range(REPETITION_COUNT):
            for endpoint_name, (port, database) in self.endpoints.items():
                report = run_sysbench(
                    port,
                    database,
                    script,
                    f"--table-size={ROW_COUNT}",
                    "--threads=16",
                    f"--time={RUN_SECONDS}",
                    "--rand-type=uniform",
                    f"--db-ps-mode={prepared_statement_mode}",
                    "--mysql-ignore-errors=1213",
                    "run",
                )
                rate_samples[endpoint_name] += map(
                    float, re.findall(r"queries: +\d+ +\(([\d.]+) per", report)
                )
        median_rates = {name: statistics.median(rates) for name, rates in rate_samples.items()}
        workload, shunt_rate = f"Router: {title}", median_rates["shunt"]
        yield compare_rates(
            workload,
            shunt_rate,
            "HAProxy to 1",
            median_rates["HAProxy to 1"],
            target_ratio,
            f"Direct {median_rates['direct']:,.0f}/s,"
            f" HAProxy to 3 {median_rates['HAProxy to 3']:,.0f}/s",
        )
        yield compare_rates(workload, shunt_rate, "Spider", median_rates["Spider"])


def measure_point_selects(benchmark: RouterBenchmark) -> Iterator[Measurement]:
    yield from benchmark.measure_throughput(
        "point selects, text", "oltp_point_select", "disable", 0.8
    )
    yield from benchmark.measure_throughput(
        "point selects, prepared", "oltp_point_select", "auto", 0.8
    )


def measure_updates(benchmark: RouterBenchmark) -> Iterator[Measurement]:
    yield from benchmark.measure_throughput(
        "updates by key, prepared", "oltp_update_non_index", "auto", None
    )


def measure_commits(benchmark: RouterBenchmark) -> Iterator[Measurement]:
    """Compares two-update transactions on two shards and on one, with and without fsync."""
    port, script = benchmark.start_router().port, str(Path(__file__).with_name("transfer.lua"))
    for sync_binlog, thread_count in (1, 1), (1, 16), (0, 1), (0, 16):
        for server in benchmark.shards:
            server.connect()(
                f"SET GLOBAL innodb_flush_log_at_trx_commit = {2 - sync_binlog},"
                f" sync_binlog = {sync_binlog}"
            )
        samples = [
            [
                measure_transaction_rate(
                    port,
                    script,
                    f"--max_first_id={ROWS_PER_SHARD // 2}",
                    f"--id_offset={id_offset}",
                    f"--threads={thread_count}",
                )
                for id_offset in (ROWS_PER_SHARD // 2, ROWS_PER_SHARD)
            ]
            for _ in range(REPETITION_COUNT)
        ]
        single_shard_rate, cross_shard_rate = (
            statistics.median(sample[i] for sample in samples) for i in (0, 1)
        )
        yield compare_rates(
            f"Router: commits on two shards, {'with' if sync_binlog else 'without'} fsync,"
            f" concurrency {thread_count}",
            cross_shard_rate,
            "shunt on one shard",
            single_shard_rate,
        )


def measure_scatter_queries(benchmark: RouterBenchmark) -> Iterator[Measurement]:
    for title, query in SCATTER_QUERIES.items():
        median_seconds, result_sets = {}, []
        for endpoint_name in "direct", "shunt", "Spider":
            port, database = benchmark.endpoints[endpoint_name]
            with Client(port, database, user=USER, password=PASSWORD) as client:
                result_sets.append(client(query))
                durations: list[float] = []
                while len(durations) < 3 or sum(durations) < 1:
                    start_time = time.perf_counter()
                    client(query)
                    durations.append(time.perf_counter() - start_time)
                median_seconds[endpoint_name] = statistics.median(durations)
        if result_sets[0] != result_sets[1]:
            sys.exit(f"the router and the unsharded database return different rows for: {query}")
        yield compare_durations(
            f"Router: {title}",
            median_seconds["shunt"],
            "Spider",
            median_seconds["Spider"],
            None,
            f"Single server {format_duration(median_seconds['direct'])}"
            + ("" if result_sets[2] == result_sets[0] else "; Spider returns different rows"),
        )


def measure_streaming(benchmark: RouterBenchmark) -> Iterator[Measurement]:
    def read_events(port: int, database: str) -> tuple[float, bytes]:
        """Reads all events in ID order, and returns the elapsed seconds and their checksum."""
        start_time = time.monotonic()
        checksum = subprocess.run(
            [
                "bash",
                "-o",
                "pipefail",
                "-c",
                f"mariadb --no-defaults -h127.0.0.1 -P{port} -u{USER} {database}"
                " --quick -e 'SELECT * FROM events ORDER BY id' | cksum",
            ],
            env={"MYSQL_PWD": PASSWORD},
            check=True,
            stdout=subprocess.PIPE,
        ).stdout
        return time.monotonic() - start_time, checksum

    def load_events(server: MariaDb, database: str, sequence_table: str) -> None:
        server.connect(database)(
            "SET sql_log_bin = 0, unique_checks = 0, foreign_key_checks = 0",
            f"INSERT INTO events SELECT seq, seq % 3, MD5(seq) FROM {sequence_table}",
        )

    load_events(benchmark.shards[0], "unsharded", f"seq_0_to_{STREAM_ROW_COUNT - 1}")
    for i, server in enumerate(benchmark.shards):
        load_events(server, "bench", f"seq_{i}_to_{STREAM_ROW_COUNT - 1}_step_3")
    router = benchmark.start_router()
    direct_seconds, expected_checksum = read_events(benchmark.shards[0].port, "unsharded")
    router_seconds, router_checksum = read_events(router.port, "bench")
    if router_checksum != expected_checksum:
        sys.exit(
            f"the merged rows have checksum {router_checksum!r}, expected {expected_checksum!r}"
        )
    yield compare_durations(
        "Router: 10M rows in order",
        router_seconds,
        "Single server",
        direct_seconds,
        None,
        f"{router.get_peak_memory_bytes() / 2**20:.0f} MiB",
    )


def measure_concurrent_clients(benchmark: RouterBenchmark) -> Iterator[Measurement]:
    router = benchmark.start_router()
    query = (
        f"SELECT id FROM sbtest1 WHERE id IN (1, {ROWS_PER_SHARD + 1}, {ROW_COUNT})"
        " ORDER BY id DESC"
    )
    expected_rows = [(ROW_COUNT,), (ROWS_PER_SHARD + 1,), (1,)]
    start_time = time.monotonic()
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        clients = list(executor.map(router.connect, [USER] * CLIENT_COUNT))
        futures = [executor.submit(client, query) for client in clients]
        result_sets = [future.result() for future in futures]
    if result_sets != [expected_rows] * CLIENT_COUNT:
        sys.exit(f"at least one client did not receive {expected_rows} for: {query}")
    yield Measurement(
        f"Router: {CLIENT_COUNT:,} clients connect concurrently and read from three shards",
        format_duration(time.monotonic() - start_time),
        notes=f"{router.get_peak_memory_bytes() / 2**20:.0f} MiB",
    )
    router.kill()


CASES: dict[str, Callable[[RouterBenchmark], Iterator[Measurement]]] = {
    "points": measure_point_selects,
    "merges": measure_scatter_queries,
    "writes": measure_updates,
    "commits": measure_commits,
    "clients": measure_concurrent_clients,
    "stream": measure_streaming,
}


def run_suite(suite_directory: Path, case_names: list[str]) -> Iterator[Measurement]:
    with ExitStack() as exit_stack:
        benchmark = RouterBenchmark(exit_stack, suite_directory)
        for case_name in case_names:
            yield from CASES[case_name](benchmark)
