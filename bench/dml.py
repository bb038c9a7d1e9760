"""Compares `shunt dml` with a single statement and with pt-archiver, on MariaDB."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from bench.measurement import Measurement, compare_durations, format_duration
from bench.server_impact import ServerImpact, measure_server_impact, wait_for_purge
from bench.timed_run import run_shunt
from lab.mysql import MariaDb

HALF_ROWS_PREDICATE = "k % 2 = 0"
DELETE_SQL = f"DELETE FROM t WHERE {HALF_ROWS_PREDICATE}"


@dataclass
class DmlCase:
    title: str
    row_count: int
    statement: str = DELETE_SQL
    key_definition: str = "id BIGINT"
    # One SQL expression for each key column, in which {i} is the row number.
    key_expressions: tuple[str, ...] = ("{i}",)
    archiver_batch_sizes: tuple[int, ...] = (20_000,)


CASES = {
    "delete": DmlCase(
        "deleting half of 10M rows", 10_000_000, archiver_batch_sizes=(5_000, 20_000, 100_000)
    ),
    "small": DmlCase("deleting half of 200,000", 200_000),
    "sparse": DmlCase(
        "half of 3M, sparse ids", 3_000_000, key_expressions=("({i} DIV 100000 << 56) + {i} * 977",)
    ),
    "text": DmlCase(
        "half of 3M, text key",
        3_000_000,
        key_definition="id VARCHAR(40)",
        key_expressions=("CONCAT('order-', LPAD(HEX({i}), 12, '0'))",),
    ),
    "composite": DmlCase(
        "half of 3M, composite key",
        3_000_000,
        key_definition="tenant INT, id INT",
        key_expressions=("{i} DIV 70000", "{i} % 70000"),
    ),
    "update": DmlCase(
        "updating 3M rows", 3_000_000, "UPDATE t SET k = k + 1", archiver_batch_sizes=()
    ),
    "insert": DmlCase(
        "inserting half of 3M",
        3_000_000,
        "INSERT INTO copy SELECT * FROM t WHERE " + HALF_ROWS_PREDICATE,
        archiver_batch_sizes=(),
    ),
}


class DmlBenchmark:
    def __init__(self, server: MariaDb, case: DmlCase) -> None:
        self.server, self.case = server, case
        self.client = server.connect()
        self.key_columns = ", ".join(
            column.split()[0] for column in case.key_definition.split(", ")
        )
        self.expected_checksums: object = None

    def reset_tables(self) -> None:
        key_select_list = ", ".join(self.case.key_expressions).format(i="seq")
        self.client(
            "DROP DATABASE IF EXISTS bench",
            "CREATE DATABASE bench",
            "USE bench",
            "RESET MASTER",
            f"CREATE TABLE t ({self.case.key_definition}, k INT NOT NULL, pad CHAR(60) NOT NULL,"
            f" update_count INT NOT NULL, PRIMARY KEY ({self.key_columns}))",
            "CREATE TABLE copy LIKE t",
            f"INSERT INTO t SELECT {key_select_list}, seq, MD5(seq), 0"
            f" FROM seq_1_to_{self.case.row_count}",
            "ANALYZE TABLE t",
            "FLUSH TABLES t FOR EXPORT",
            "UNLOCK TABLES",
        )
        wait_for_purge(self.client)
        os.sync()

    def build_random_update(self, rng: Random) -> str:
        row_number = rng.randint(1, self.case.row_count)
        return "UPDATE t SET update_count = update_count + 1 WHERE " + " AND ".join(
            f"{column} = {expression.format(i=row_number)}"
            for column, expression in zip(self.key_columns.split(", "), self.case.key_expressions)
        )

    def measure_impact(self, run_workload: Callable[[], object]) -> ServerImpact:
        """Runs `run_workload` on reset tables. Their checksums must match the first run's."""
        self.reset_tables()
        impact = measure_server_impact(self.server, self.build_random_update, run_workload)
        checksums = [
            self.client(
                f"SELECT COUNT(*), SUM(CRC32(CONCAT({self.key_columns}, k, pad))) FROM {table}"
            )
            for table in ("t", "copy")
        ]
        self.expected_checksums = self.expected_checksums or checksums
        if checksums != self.expected_checksums:
            sys.exit(f"table checksums are {checksums}, expected {self.expected_checksums}")
        return impact

    def run_single_statement(self) -> None:
        self.client(self.case.statement)

    def run_pt_archiver(self, batch_size: int) -> None:
        subprocess.run(
            [
                "pt-archiver",
                "--source",
                f"h=127.0.0.1,P={self.server.port},u=root,D=bench,t=t",
                "--where",
                HALF_ROWS_PREDICATE,
                "--purge",
                "--bulk-delete",
                "--primary-key-only",
                "--commit-each",
                "--limit",
                str(batch_size),
                "--no-check-charset",
                "--no-safe-auto-increment",
                "--no-version-check",
            ],
            check=True,
        )


def format_impact(impact: ServerImpact) -> str:
    return (
        f"purged after {format_duration(impact.seconds_until_purged)},"
        f" client p99 {format_duration(impact.p99_latency_seconds)},"
        f" longest transaction {format_duration(impact.max_transaction_seconds)}"
    )


def compare_with_baselines(benchmark: DmlBenchmark, directory: Path) -> Iterator[Measurement]:
    workload, run_results = f"dml: {benchmark.case.title}", []
    shunt_impact = benchmark.measure_impact(
        lambda: run_results.append(
            run_shunt(
                directory,
                "dml",
                benchmark.server.get_url("bench"),
                benchmark.case.statement,
                "--execute",
            )
        )
    )
    statement_impact = benchmark.measure_impact(benchmark.run_single_statement)
    yield compare_durations(
        workload,
        shunt_impact.elapsed_seconds,
        "Single statement",
        statement_impact.elapsed_seconds,
        1,
        f"{run_results[0].resource_summary}; {format_impact(shunt_impact)}."
        f" Baseline: {format_impact(statement_impact)}",
    )
    impact_by_batch_size = {
        batch_size: benchmark.measure_impact(partial(benchmark.run_pt_archiver, batch_size))
        for batch_size in benchmark.case.archiver_batch_sizes
    }
    if impact_by_batch_size:
        batch_size, archiver_impact = min(
            impact_by_batch_size.items(), key=lambda item: item[1].elapsed_seconds
        )
        yield compare_durations(
            workload,
            shunt_impact.elapsed_seconds,
            f"pt-archiver, batch size {batch_size:,}",
            archiver_impact.elapsed_seconds,
            2,
            f"Baseline: {format_impact(archiver_impact)}",
        )


def run_suite(suite_directory: Path, case_names: list[str]) -> Iterator[Measurement]:
    with MariaDb(
        suite_directory / "server", "--innodb-buffer-pool-size=4G", "--innodb-log-file-size=2G"
    ) as server:
        for case_name in case_names:
            yield from compare_with_baselines(
                DmlBenchmark(server, CASES[case_name]), suite_directory
            )
