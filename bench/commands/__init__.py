"""Times every command and mode on both journals, at three sizes of data not used for tuning."""

from collections.abc import Iterator
from pathlib import Path

from bench.commands import clickhouse, dml, jobs, reindex, shards, tidb
from bench.commands.scaling_benchmark import ScalingBenchmark
from bench.measurement import Measurement
from bench.timed_run import create_temp_directory
from lab.redis import Redis

CASES = {
    module.__name__.rpartition(".")[2]: module.measure_all_sizes
    for module in (clickhouse, reindex, dml, tidb, shards, jobs)
}


def run_suite(suite_directory: Path, case_names: list[str]) -> Iterator[Measurement]:
    for case_name in case_names:
        with (
            create_temp_directory(suite_directory) as directory,
            Redis(directory / "redis") as redis,
        ):
            benchmark = ScalingBenchmark(directory, redis.url)
            CASES[case_name](benchmark)
            yield from benchmark.build_measurements()
