"""Compares `shunt shards apply` with mariadb-dump at moving rows between two MariaDB shards."""

import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from bench.measurement import Measurement, compare_durations, compare_rates, format_duration
from bench.sysbench import SBTEST_DDL, SERVER_OPTIONS, build_sbtest_insert, measure_transaction_rate
from bench.timed_run import RunResult, TimedProcess, create_temp_directory
from lab.demo import SHUNT_BINARY
from lab.mysql import MariaDb
from lab.process import wait_until
from lab.shards import (
    Router,
    build_shards_yaml,
    build_sysbench_command,
    create_database,
    start_dump_pipeline,
)

UPDATE_OPTIONS = ["--threads=4", "--rand-type=uniform"]


class ReshardBenchmark:
    """Moves the last `moved_row_count` rows of sbtest1, 10/11 of them, from shard 0 to shard 1.

    If `is_new_shard` is true, the new shard map adds shard 1. Otherwise shard 1 is already in the
    old shard map and has an empty sbtest1.
    """

    def __init__(
        self,
        exit_stack: ExitStack,
        directory: Path,
        moved_row_count: int,
        is_new_shard: bool = True,
    ) -> None:
        self.directory = directory
        self.moved_row_count = moved_row_count
        self.row_count = moved_row_count * 11 // 10
        self.is_new_shard = is_new_shard
        self.shards = [
            exit_stack.enter_context(
                MariaDb(
                    directory / f"shard{i}", *SERVER_OPTIONS, "--log-bin-trust-function-creators"
                )
            )
            for i in range(2)
        ]
        old_shard_count = 1 if is_new_shard else 2
        for server in self.shards:
            create_database(server, "bench")
        for server in self.shards[:old_shard_count]:
            server.connect("bench")(SBTEST_DDL)
        self.shards[0].connect("bench")(
            "SET sql_log_bin = 0, unique_checks = 0, foreign_key_checks = 0",
            build_sbtest_insert(1, self.row_count, self.row_count),
            "ANALYZE TABLE sbtest1",
        )
        old_map_path = self._write_shard_map("old", "", old_shard_count)
        self.router = exit_stack.enter_context(Router(directory / "router", old_map_path))
        self._write_shard_map(
            "new", f"{{shard_id: 1, values: [[{self.first_moved_id}, {self.row_count}]]}}", 2
        )

    def _write_shard_map(self, file_name: str, keys_yaml: str, shard_count: int) -> Path:
        (self.directory / file_name).write_text(
            "version: 1\nnamespaces: [{namespace: sbtest1, index: id, default_shard: 0,"
            f" keys: [{keys_yaml}]}}]\n"
            + build_shards_yaml({i: [(self.shards[i].port, "bench")] for i in range(shard_count)})
        )
        return self.directory / file_name

    @property
    def first_moved_id(self) -> int:
        return self.row_count - self.moved_row_count + 1

    def run_until_cutover(self) -> TimedProcess:
        """Starts the job with its cutover postponed, and waits until it is ready or has exited."""
        (self.directory / "postpone").touch()
        job = TimedProcess(
            self.directory,
            "shards",
            "apply",
            "new",
            "--execute",
            "--json",
            "--postpone-file=postpone",
        )
        wait_until(
            lambda: "ready to switch" in job.stderr_path.read_text()
            or job.process.poll() is not None,
            "the copy phase to finish",
            3600,
        )
        return job

    def finish_job(self, job: TimedProcess) -> RunResult:
        (self.directory / "postpone").unlink()
        return job.wait()


def measure_copy(benchmark: ReshardBenchmark) -> Iterator[Measurement]:
    create_database(benchmark.shards[1], "baseline")
    start_time = time.monotonic()
    if exit_code := start_dump_pipeline(
        benchmark.shards[0],
        f"--where='id >= {benchmark.first_moved_id}' bench sbtest1",
        benchmark.shards[1],
        "baseline",
    ).wait():
        sys.exit(f"mariadb-dump | mariadb failed with exit code {exit_code}")
    baseline_seconds = time.monotonic() - start_time
    benchmark.shards[1].connect()("DROP DATABASE baseline", "RESET MASTER")
    start_time = time.monotonic()
    job = benchmark.run_until_cutover()
    seconds_until_cutover = time.monotonic() - start_time
    run_result = benchmark.finish_job(job)
    summary = json.loads(run_result.stdout)
    expected_count = benchmark.moved_row_count
    if summary["rows_moved"] != expected_count or summary["rows_cleaned"] != expected_count:
        sys.exit(f"expected rows_moved and rows_cleaned to be {expected_count}: {summary}")
    yield compare_durations(
        f"Reshard: copying and verifying {benchmark.moved_row_count:,} rows, to"
        f" {'a new shard' if benchmark.is_new_shard else 'a shard that has the table'}",
        summary["copy_seconds"] + summary["verify_seconds"],
        "mariadb-dump | mariadb",
        baseline_seconds,
        2,
        f"{run_result.resource_summary}. Verification {format_duration(summary['verify_seconds'])};"
        f" ready for cutover after {format_duration(seconds_until_cutover)},"
        f" cleaned up after {format_duration(run_result.elapsed_seconds)}",
    )


def measure_under_load(benchmark: ReshardBenchmark) -> Iterator[Measurement]:
    """Reshards while sysbench updates random rows through the router with no rate limit."""
    sysbench_process = subprocess.Popen(
        build_sysbench_command(
            benchmark.router.port,
            "bench",
            "oltp_update_non_index",
            *UPDATE_OPTIONS,
            "--time=0",
            f"--table-size={benchmark.row_count}",
            "--report-interval=1",
            "run",
        ),
        stdout=subprocess.PIPE,
        text=True,
    )
    start_time, baseline_seconds = time.monotonic(), 8
    try:
        time.sleep(baseline_seconds)
        job = benchmark.run_until_cutover()
        seconds_until_cutover = round(time.monotonic() - start_time)
        run_result = benchmark.finish_job(job)
        if sysbench_process.poll() is not None:
            sys.exit(f"sysbench exited during the job with code {sysbench_process.returncode}")
    finally:
        sysbench_process.terminate()
    # sysbench reports once per second, so an index into rate_samples is a time in seconds.
    rate_samples = [
        float(rate) for rate in re.findall(r"tps: ([\d.]+)", sysbench_process.communicate()[0])
    ]
    baseline_rate = statistics.fmean(rate_samples[2:baseline_seconds])
    rate_during_copy = statistics.fmean(rate_samples[baseline_seconds:seconds_until_cutover])
    rate_during_cleanup = statistics.fmean(rate_samples[seconds_until_cutover:])
    pause_seconds = json.loads(run_result.stdout)["switch_seconds"]
    yield Measurement(
        f"Reshard: write pause at cutover, {benchmark.moved_row_count:,} rows under load",
        format_duration(pause_seconds),
        target=f"100 ms, {'met' if pause_seconds < 0.1 else 'missed'}",
        notes=f"{run_result.peak_memory_mib:.0f} MiB",
    )
    yield compare_rates(
        f"Reshard: client updates during {seconds_until_cutover - baseline_seconds} s of copying",
        rate_during_copy,
        "Before the job",
        baseline_rate,
    )
    yield compare_rates(
        f"Reshard: client updates during {len(rate_samples) - seconds_until_cutover} s of cleanup",
        rate_during_cleanup,
        "Before the job",
        baseline_rate,
    )


def measure_capture_overhead(benchmark: ReshardBenchmark) -> Iterator[Measurement]:
    """Measures the source shard's update rate with triggers and with a row-based binary log.

    No consumer reads the captured changes during either measurement.
    """

    def measure_update_rate() -> float:
        return statistics.median(
            measure_transaction_rate(
                benchmark.shards[0].port,
                "oltp_update_non_index",
                *UPDATE_OPTIONS,
                f"--table-size={benchmark.row_count}",
            )
            for _ in range(3)
        )

    def send_job_command(command: str) -> None:
        subprocess.run(
            [SHUNT_BINARY, "jobs", command, "1"],
            check=True,
            stdout=subprocess.DEVNULL,
            env={"XDG_STATE_HOME": str(benchmark.directory)},
        )

    source_client = benchmark.shards[0].connect("bench")
    source_client("SET GLOBAL innodb_flush_log_at_trx_commit = 2")
    baseline_rate = measure_update_rate()
    source_client("SET GLOBAL binlog_format = 'ROW'")
    row_binlog_rate = measure_update_rate()
    source_client("SET GLOBAL binlog_format = 'MIXED'")
    job = benchmark.run_until_cutover()
    send_job_command("pause")
    trigger_rate = measure_update_rate()
    send_job_command("abort")
    job.process.communicate()
    yield compare_rates(
        "Reshard: direct updates of moving rows, with triggers",
        trigger_rate,
        "Without triggers",
        baseline_rate,
        None,
        f"With a row-based binary log instead, {row_binlog_rate:,.0f}/s",
    )


# Maps each case name to its function and the number of rows to move.
CASES = {
    "small": (measure_copy, 500_000),
    "copy": (measure_copy, 5_000_000),
    "merge": (measure_copy, 5_000_000),
    "load": (measure_under_load, 5_000_000),
    "capture": (measure_capture_overhead, 200_000),
}


def run_suite(suite_directory: Path, case_names: list[str]) -> Iterator[Measurement]:
    for case_name in case_names:
        run_case, moved_row_count = CASES[case_name]
        with create_temp_directory(suite_directory) as directory, ExitStack() as exit_stack:
            yield from run_case(
                ReshardBenchmark(
                    exit_stack, directory, moved_row_count, is_new_shard=case_name != "merge"
                )
            )
