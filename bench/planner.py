"""Runs planner_bench (planner.cpp), and reports the slowest plan for each part count."""

import itertools
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench.measurement import Measurement, format_duration
from lab.demo import SHUNT_BINARY

CASES = ["plans"]


def run_suite(_suite_directory: Path, _case_names: list[str]) -> Iterator[Measurement]:
    output_lines = subprocess.check_output(
        [SHUNT_BINARY.with_name("planner_bench")], text=True
    ).splitlines()
    for part_count, plan_rows in itertools.groupby(
        (line.split("\t") for line in output_lines), lambda row: row[0]
    ):
        _, durations, peak_memory_kib, descriptions = zip(*plan_rows)
        max_seconds, description = max(zip(map(float, durations), descriptions))
        yield Measurement(
            f"ClickHouse: slowest of {len(descriptions)} plans for {int(part_count):,} parts",
            format_duration(max_seconds),
            notes=f"{int(peak_memory_kib[-1]) / 1024:.0f} MiB; {description}",
        )
