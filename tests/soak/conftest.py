"""Fixtures for the soak tests, each of which injects random faults into one kind of job.

`make soak` sets SHUNT_SOAK_SEED and SHUNT_SOAK_FAULTS. Without them, each test injects 4 faults.
"""

import contextlib
import os
import subprocess
from collections import Counter

import pytest

from driver import ShuntCli
from lab.disk import TmpfsDisk
from lab.mysql import MariaDb
from lab.process import run_servers
from lab.redis import Redis, RedisProxy
from reindex import conftest as reindex
from shards.conftest import SERVER_OPTIONS, run_three_servers
from .fault_injector import FaultInjector
from .journals import FileJournal, RedisJournal

SEED = os.environ.get("SHUNT_SOAK_SEED", "1")
TOTAL_FAULT_COUNT = int(os.environ.get("SHUNT_SOAK_FAULTS", 0))
REDIS_JOURNAL_FRACTION = float(
    os.environ.get("SHUNT_SOAK_REDIS", 1 / 3 if TOTAL_FAULT_COUNT else 0)
)
INJECTORS_KEY = pytest.StashKey()

opensearch_pair = reindex.opensearch_pair


def pytest_terminal_summary(terminalreporter, config):
    def format_counts(counts):
        return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))

    injectors = config.stash.get(INJECTORS_KEY, {})
    if not TOTAL_FAULT_COUNT:
        return
    terminalreporter.section(f"soak, seed {SEED}")
    for job_kind, injector in injectors.items():
        terminalreporter.line(
            f"{job_kind}: {injector.fault_counts.total()} faults"
            f" ({format_counts(injector.fault_counts)});"
            f" jobs {format_counts(injector.outcome_counts)}"
        )
    total_fault_counts = sum((injector.fault_counts for injector in injectors.values()), Counter())
    terminalreporter.line(
        f"total: {total_fault_counts.total()} faults ({format_counts(total_fault_counts)})"
    )


@pytest.fixture
def shunt(tmp_path):
    shunt_cli = ShuntCli(tmp_path)
    yield shunt_cli
    for shunt_process in shunt_cli.processes:
        shunt_process.kill()


@pytest.fixture
def injector(request, shunt, tmp_path):
    job_kind = request.node.name.removeprefix("test_")
    fault_count = -(-TOTAL_FAULT_COUNT // len(request.session.items)) or 4
    redis = Redis(tmp_path / "redis")
    with TmpfsDisk(shunt.journal_path.parent) as journal_disk, run_servers(
        redis
    ), contextlib.closing(RedisProxy(redis)) as redis_proxy:
        new_injector = FaultInjector(
            shunt,
            FileJournal(shunt, journal_disk),
            RedisJournal(redis, redis_proxy),
            REDIS_JOURNAL_FRACTION,
            f"{SEED} {job_kind}",
            fault_count,
        )
        request.config.stash.setdefault(INJECTORS_KEY, {})[job_kind] = new_injector
        yield new_injector


@pytest.fixture(scope="session")
def disk(request, tmp_path_factory):
    """Yields the tmpfs that all servers share, and copies its files out after a failed soak."""
    with TmpfsDisk(tmp_path_factory.mktemp("disk")) as tmpfs_disk:
        yield tmpfs_disk
        if TOTAL_FAULT_COUNT and request.session.testsfailed:
            subprocess.run(["cp", "-a", tmpfs_disk.directory, tmp_path_factory.mktemp("disk_copy")])


@pytest.fixture(scope="module")
def mariadb_servers(disk):
    yield from run_three_servers(
        lambda shard: MariaDb(disk.directory / f"shard{shard}", *SERVER_OPTIONS)
    )
