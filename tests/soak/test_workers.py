"""Soak test that distributes a reindex job across two `shunt worker` processes."""

import dataclasses
import json
import signal

import pytest

from reindex import conftest
from . import faults
from .faults import Fault
from .test_reindex import run_reindex_jobs

pytestmark = pytest.mark.thorough
clusters, start_proxy = conftest.clusters, conftest.start_proxy


class WorkerSupervisor:
    """Maintains two worker processes during a job, and replaces any that exits."""

    def __init__(self, injector):
        self._injector, self._worker_processes = injector, []

    def run_with_faults(self, job):
        def start_job():
            self._ensure_workers_running()
            return job.start()

        def check_invariants(is_running):
            self._ensure_workers_running()
            job.check_invariants(is_running)

        worker_faults = [
            Fault("kill worker", 30, lambda _, rng: self._choose_worker(rng).kill()),
            Fault(
                "suspend worker",
                30,
                lambda _, rng: faults.suspend_temporarily(
                    self._choose_worker(rng).process.send_signal,
                    faults.choose_outage_seconds(rng, 0.4),
                ),
            ),
        ]
        is_complete = self._injector.run_with_faults(
            dataclasses.replace(
                job,
                start=start_job,
                check_invariants=check_invariants,
                faults=job.faults + worker_faults,
                needs_redis=True,
            )
        )
        while self._worker_processes:
            self._reap_worker(self._worker_processes[0])
        return is_complete

    def _choose_worker(self, rng):
        self._ensure_workers_running()
        return rng.choice(self._worker_processes)

    def _ensure_workers_running(self):
        for worker_process in [
            worker_process
            for worker_process in self._worker_processes
            if worker_process.process.poll() is not None
        ]:
            self._reap_worker(worker_process)
        while len(self._worker_processes) < 2:
            self._worker_processes.append(
                self._injector.shunt.start("worker", "--job", 1, "--json")
            )

    def _reap_worker(self, worker_process):
        assert worker_process.process.wait(150) in (0, 1, -signal.SIGKILL), (
            worker_process.stdout + worker_process.stderr
        )
        self._worker_processes.remove(worker_process)
        self._injector.outcome_counts["worker units"] += sum(
            json.loads(line).get("units_done", 0) for line in worker_process.stdout.splitlines()
        )


def test_workers(injector, clusters, start_proxy):
    """Limits --rate so that the workers can join before the job completes."""
    run_reindex_jobs(
        injector,
        clusters,
        start_proxy,
        WorkerSupervisor(injector).run_with_faults,
        "--workers",
        1,
        "--rate",
        1000,
    )
