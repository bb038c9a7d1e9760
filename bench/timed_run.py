"""Runs shunt and measures its elapsed time, CPU time and peak memory."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.demo import SHUNT_BINARY


@contextlib.contextmanager
def create_temp_directory(parent_directory: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        yield Path(directory)


def read_host_cpu_seconds() -> float:
    """Returns the non-idle CPU time of all cores since boot."""
    user_ticks, nice_ticks, system_ticks, _, _, *interrupt_ticks = (
        Path("/proc/stat").read_text().split()[1:8]
    )
    return sum(map(int, [user_ticks, nice_ticks, system_ticks, *interrupt_ticks])) / os.sysconf(
        "SC_CLK_TCK"
    )


@dataclass(frozen=True)
class RunResult:
    elapsed_seconds: float
    host_cpu_seconds: float  # CPU time of all processes on the host, including the servers.
    shunt_cpu_seconds: float  # CPU time of shunt and its child processes.
    peak_memory_mib: float
    stdout: str

    @property
    def resource_summary(self) -> str:
        cpu_utilization = min(
            1, self.host_cpu_seconds / self.elapsed_seconds / (os.cpu_count() or 1)
        )
        return (
            f"{self.peak_memory_mib:.0f} MiB; CPU utilization {cpu_utilization:.0%},"
            f" shunt's share {min(1, self.shunt_cpu_seconds / self.host_cpu_seconds):.0%}"
        )


class TimedProcess:
    """A shunt process that runs under /usr/bin/time.

    Its default journal is in `directory`. Its progress output is written to `stderr_path`.
    """

    def __init__(self, directory: Path, *arguments: str | Path) -> None:
        self._usage_path, self.stderr_path = directory / "usage", directory / "progress"
        self._start_time, self._start_cpu_seconds = time.monotonic(), read_host_cpu_seconds()
        with open(self.stderr_path, "wb") as stderr_file:
            self.process = subprocess.Popen(
                ["/usr/bin/time", "-f%M %U %S", f"-o{self._usage_path}", SHUNT_BINARY, *arguments],
                cwd=directory,
                env={**os.environ, "XDG_STATE_HOME": str(directory)},
                stdout=subprocess.PIPE,
                stderr=stderr_file,
                text=True,
            )

    def wait(self) -> RunResult:
        """Waits for shunt to exit. A nonzero exit code aborts the benchmark with shunt's output."""
        stdout = self.process.communicate()[0]
        elapsed_seconds = time.monotonic() - self._start_time
        host_cpu_seconds = read_host_cpu_seconds() - self._start_cpu_seconds
        if self.process.returncode != 0:
            sys.exit(f"{stdout}{self.stderr_path.read_text()}")
        peak_memory_kib, user_seconds, system_seconds = map(
            float, self._usage_path.read_text().split()
        )
        return RunResult(
            elapsed_seconds,
            host_cpu_seconds,
            user_seconds + system_seconds,
            peak_memory_kib / 1024,
            stdout,
        )


def run_shunt(directory: Path, *arguments: str | Path) -> RunResult:
    return TimedProcess(directory, *arguments).wait()
