"""Runs the benchmarks and prints a Markdown table: python3 -m bench [SUITE[:CASE,...]]..."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from bench import clickhouse, commands, dml, planner, reindex, resharding, shards, shards_dump
from bench.measurement import TABLE_HEADER, Measurement

# A suite's case names, and the function that runs selected cases in a temporary directory.
Suite = tuple[Collection[str], Callable[[Path, list[str]], Iterator[Measurement]]]

SUITES: dict[str, Suite] = {
    module.__name__.removeprefix("bench."): (module.CASES, module.run_suite)
    for module in (clickhouse, planner, reindex, dml, shards, shards_dump, resharding, commands)
}


def parse_selector(selector: str) -> tuple[str, list[str]]:
    """Parses SUITE[:CASE,...] into the suite name and the case names, by default all of them."""
    suite_name, _, case_list = selector.partition(":")
    if suite_name not in SUITES:
        sys.exit(f"unknown suite '{suite_name}'; valid suites: {', '.join(SUITES)}")
    valid_cases = SUITES[suite_name][0]
    selected_cases = case_list.split(",") if case_list else list(valid_cases)
    if not set(selected_cases) <= set(valid_cases):
        sys.exit(f"unknown case in '{selector}'; valid cases: {', '.join(valid_cases)}")
    return suite_name, selected_cases


def main() -> None:
    selections = [parse_selector(selector) for selector in sys.argv[1:] or SUITES]
    os.environ.update(SHUNT_JOURNAL="", REDIS_HOST="")
    start_time = time.monotonic()
    print(TABLE_HEADER, flush=True)
    for suite_name, case_names in selections:
        with tempfile.TemporaryDirectory() as directory:
            for measurement in SUITES[suite_name][1](Path(directory), case_names):
                print(measurement, flush=True)
    print(f"\nElapsed time: {(time.monotonic() - start_time) / 60:.0f} minutes.", file=sys.stderr)


if __name__ == "__main__":
    main()
