"""Compares `shunt shards dump` and `restore` with mariadb-dump, on three MariaDB shards."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from bench.measurement import Measurement, compare_durations, format_duration
from bench.sysbench import SBTEST_DDL, SERVER_OPTIONS, build_sbtest_insert
from bench.timed_run import RunResult, create_temp_directory, run_shunt
from lab.mysql import MariaDb
from lab.shards import build_shards_yaml, create_database, start_dump_pipeline


class DumpBenchmark:
    """Copies the database `source`, which has a third of the rows on each shard, to `target`."""

    def __init__(self, exit_stack: ExitStack, directory: Path, row_count: int) -> None:
        self.directory, self.row_count = directory, row_count
        self.last_result_by_command: dict[str, RunResult] = {}
        self.shards = [
            exit_stack.enter_context(MariaDb(directory / f"shard{i}", *SERVER_OPTIONS))
            for i in range(3)
        ]
        rows_per_shard = row_count // 3
        for i, server in enumerate(self.shards):
            create_database(server, "source")
            create_database(server, "target")
            server.connect("source")(
                "SET sql_log_bin = 0",
                SBTEST_DDL,
                build_sbtest_insert(i * rows_per_shard + 1, (i + 1) * rows_per_shard, row_count),
            )
        self._expected_checksum = self._compute_checksum("source")

    def _compute_checksum(self, database: str) -> tuple[int, int]:
        """Returns the row count and the sum of the rows' CRC32 values over all shards."""
        shard_totals = [
            row
            for server in self.shards
            for row in server.connect(database)(
                "CREATE TABLE IF NOT EXISTS" + SBTEST_DDL.removeprefix("CREATE TABLE"),
                "SELECT COUNT(*), SUM(CRC32(CONCAT_WS(',', id, k, c, pad))) FROM sbtest1",
            )
        ]
        return sum(row_count for row_count, _ in shard_totals), sum(
            crc_sum or 0 for _, crc_sum in shard_totals
        )

    def run_shards_command(
        self, command: str, database: str, split_points: tuple[int, int], *flags: str
    ) -> None:
        """Runs `shunt shards <command>` on `database`.

        `split_points` are the lower bounds of shards 1 and 2, in twelfths of the key range.
        """
        shard0_max_id, shard1_max_id = (
            self.row_count * split_point // 12 for split_point in split_points
        )
        (self.directory / "map").write_text(
            "version: 1\nnamespaces:\n  - {namespace: sbtest1, index: id, default_shard: 0, keys: ["
            f"{{shard_id: 1, values: [[{shard0_max_id + 1}, {shard1_max_id}]]}},"
            f" {{shard_id: 2, values: [[{shard1_max_id + 1}, {self.row_count}]]}}]}}\n"
            + build_shards_yaml(
                {i: [(server.port, database)] for i, server in enumerate(self.shards)}
            )
        )
        self.last_result_by_command[command] = run_shunt(
            self.directory, "shards", command, "map", "dump", *flags
        )

    def dump_source(self) -> None:
        (self.directory / "dump").unlink(missing_ok=True)
        self.run_shards_command("dump", "source", (4, 8))

    def run_dump_pipelines(self, is_parallel: bool) -> None:
        pipelines = []
        for server in self.shards:
            pipelines.append(start_dump_pipeline(server, "source", server, "target"))
            if not is_parallel:
                pipelines[-1].wait()
        for pipeline in pipelines:
            if exit_code := pipeline.wait():
                sys.exit(f"mariadb-dump | mariadb failed with exit code {exit_code}")

    def measure_duration(self, run_operation: Callable[[], None], verify_target: bool) -> float:
        for server in self.shards:
            server.connect("target")("DROP TABLE IF EXISTS sbtest1", "RESET MASTER")
        start_time = time.monotonic()
        run_operation()
        elapsed_seconds = time.monotonic() - start_time
        if verify_target and self._compute_checksum("target") != self._expected_checksum:
            sys.exit("the row count or checksum of target.sbtest1 differs from source.sbtest1")
        return elapsed_seconds


# Maps each case name to its row count and repetition count.
CASES = {"restore": (900_000, 3), "ten-times": (9_000_000, 1)}


def compare_with_baselines(
    benchmark: DumpBenchmark, repetition_count: int
) -> Iterator[Measurement]:
    """Runs shunt and the baselines in interleaved order, and compares their median durations."""
    operations: dict[str, Callable[[], None]] = {
        "dump": benchmark.dump_source,
        "restore": lambda: benchmark.run_shards_command("restore", "target", (3, 7), "--execute"),
        "sequential": lambda: benchmark.run_dump_pipelines(is_parallel=False),
        "parallel": lambda: benchmark.run_dump_pipelines(is_parallel=True),
    }
    samples = [
        {
            name: benchmark.measure_duration(operation, verify_target=name != "dump")
            for name, operation in operations.items()
        }
        for _ in range(repetition_count)
    ]
    median_seconds = {
        name: statistics.median(sample[name] for sample in samples) for name in operations
    }
    dump_size_bytes = (benchmark.directory / "dump").stat().st_size
    yield Measurement(
        f"Dump: {benchmark.row_count:,} rows, to {dump_size_bytes / 1e6:.0f} MB",
        format_duration(median_seconds["dump"]),
        notes=benchmark.last_result_by_command["dump"].resource_summary,
    )
    workload = f"Restore: {benchmark.row_count:,} rows, with a different shard map"
    yield compare_durations(
        workload,
        median_seconds["restore"],
        "mariadb-dump | mariadb, sequential",
        median_seconds["sequential"],
        2,
        benchmark.last_result_by_command["restore"].resource_summary,
    )
    yield compare_durations(
        workload,
        median_seconds["restore"],
        "mariadb-dump | mariadb, 3 in parallel",
        median_seconds["parallel"],
    )


def run_suite(suite_directory: Path, case_names: list[str]) -> Iterator[Measurement]:
    for case_name in case_names:
        row_count, repetition_count = CASES[case_name]
        with create_temp_directory(suite_directory) as directory, ExitStack() as exit_stack:
            yield from compare_with_baselines(
                DumpBenchmark(exit_stack, directory, row_count), repetition_count
            )
