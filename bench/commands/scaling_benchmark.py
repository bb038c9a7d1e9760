"""Collects the durations and peak memory of shunt commands at increasing input sizes."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.measurement import Measurement, format_duration
from bench.timed_run import RunResult, run_shunt


class ScalingBenchmark:
    def __init__(self, directory: Path, redis_url: str) -> None:
        self.directory = directory
        self.journals = {"SQLite": str(directory / "journal"), "Redis": redis_url}
        # Indexed by (workload, size unit), then by journal name, then by input size.
        self._run_results: dict[tuple[str, str], dict[str, dict[int, RunResult]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        self._current_size, self._size_unit = 0, ""

    def iterate_sizes(self, size_unit: str, small_size: int, medium_size: int) -> Iterator[int]:
        """Yields `small_size`, `medium_size` and 10 * `medium_size`.

        Each measurement in the caller's loop body is recorded under the last yielded size.
        """
        for size in small_size, medium_size, 10 * medium_size:
            self._current_size, self._size_unit = size, size_unit
            yield size

    def measure_command(
        self,
        workload: str,
        *arguments: str | Path,
        verify_output: Callable[[str], object],
        journal_name: str = "SQLite",
    ) -> None:
        """Times one shunt run. Aborts the benchmark if `verify_output(stdout)` is false."""
        run_result = run_shunt(self.directory, *arguments)
        if not verify_output(run_result.stdout):
            sys.exit(
                f"{workload}: verification failed with {self._current_size:,} {self._size_unit};"
                f" stdout:\n{run_result.stdout}"
            )
        self._run_results[workload, self._size_unit][journal_name][self._current_size] = run_result

    def measure_on_each_journal(
        self,
        workload: str,
        *arguments: str | Path,
        verify_output: Callable[[str], object],
        set_up: Callable[[], object] = lambda: None,
    ) -> None:
        for journal_name, journal in self.journals.items():
            set_up()
            self.measure_command(
                workload,
                *arguments,
                "--journal",
                journal,
                verify_output=verify_output,
                journal_name=journal_name,
            )

    def measure_job(
        self,
        workload: str,
        *arguments: str | Path,
        set_up: Callable[[], object],
        verify_result: Callable[[], object],
    ) -> None:
        self.measure_on_each_journal(
            workload,
            *arguments,
            "--execute",
            set_up=set_up,
            verify_output=lambda _: verify_result(),
        )

    def build_measurements(self) -> Iterator[Measurement]:
        def format_durations(results_by_size: dict[int, RunResult]) -> str:
            return " / ".join(
                format_duration(result.elapsed_seconds) for result in results_by_size.values()
            )

        for (workload, size_unit), results_by_journal in self._run_results.items():
            results_by_size, *other_journal_results = results_by_journal.values()
            max_size = max(results_by_size)
            title = (
                f"`{workload}`: {' / '.join(f'{size:,}' for size in results_by_size)} {size_unit}"
            )
            memory_summary = (
                " / ".join(f"{result.peak_memory_mib:.0f}" for result in results_by_size.values())
                + " MiB"
            )
            if not other_journal_results:
                yield Measurement(title, format_durations(results_by_size), notes=memory_summary)
                continue
            redis_results = other_journal_results[0]
            ratio = (
                redis_results[max_size].elapsed_seconds / results_by_size[max_size].elapsed_seconds
            )
            yield Measurement(
                title,
                format_durations(results_by_size),
                "shunt on Redis",
                format_durations(redis_results),
                f"{ratio:.2f}x",
                "",
                memory_summary,
            )
