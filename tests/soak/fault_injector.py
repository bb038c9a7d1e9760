"""Runs jobs to completion while injecting random faults."""

import random
import re
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from clickhouse.test_crashes import NON_MUTATING_STEPS
from . import faults

WRITE_STATEMENT_PATTERN = re.compile(
    "INSERT|REPLACE|UPDATE|DELETE|LOAD|COMMIT|CREATE|ALTER|RENAME|DROP"
)


@dataclass
class JobSpec:
    # Starts the same command on every call, and returns its ShuntProcess.
    start: Callable
    faults: list
    # The approximate number of FaultInjector.get_request_fault calls in a run without faults.
    request_count: int
    # Called after each fault, after each process exit, and every 10 s while waiting.
    check_invariants: Callable = lambda is_running: None
    needs_journal: bool = False
    needs_redis: bool = False
    # The environment variables (passwords) that `shunt jobs abort` requires.
    abort_environment: dict = field(default_factory=dict)


class FaultInjector:
    """Injects `target_fault_count` faults, each triggered by a request of a running job.

    Only requests that perform the job's work are triggers, so no fault is injected during startup
    or after exit. `seed` determines the jobs, the faults and their trigger requests. Thread
    scheduling is nondeterministic, so two runs with the same seed can diverge.
    """

    def __init__(
        self, shunt, file_journal, redis_journal, redis_fraction, seed, target_fault_count
    ):
        self.shunt, self.target_fault_count = shunt, target_fault_count
        self._file_journal, self._redis_journal = file_journal, redis_journal
        self._redis_fraction = redis_fraction
        self._redis_accumulator = random.Random(f"journals {seed}").random()
        self.rng = random.Random(f"jobs {seed}")
        self.fault_counts, self.outcome_counts = Counter(), Counter()
        self._fault_rng = random.Random(f"faults {seed}")
        self._lock, self._fault_triggered = threading.Lock(), threading.Event()
        self._requests_until_fault, self._next_fault = 0, None

    @property
    def has_remaining_faults(self):
        return self.fault_counts.total() < self.target_fault_count

    def get_request_fault(self):
        """Counts one proxied request, and returns the request_fault to apply to it, or None."""
        with self._lock:
            self._requests_until_fault -= 1
            if self._requests_until_fault != 0:
                return None
            self._fault_triggered.set()
            return self._next_fault.request_fault

    def attach_mysql_proxy(self, proxy, is_job_statement=lambda statement: True):
        def handle_statement(statement):
            if (
                WRITE_STATEMENT_PATTERN.match(statement.sql)
                and is_job_statement(statement)
                and (request_fault := self.get_request_fault())
            ):
                setattr(statement, request_fault, True)

        proxy.handlers.append(handle_statement)

    def attach_clickhouse_proxy(self, proxy):
        def handle_request(request):
            if request.step not in NON_MUTATING_STEPS and (
                request_fault := self.get_request_fault()
            ):
                if request_fault == "drop_response":
                    request.forward()
                raise ConnectionResetError

        proxy.request_hook = handle_request

    def run_with_faults(self, job):
        """Runs `job` until it completes (returns True) or is aborted (returns False)."""
        journal = self._select_empty_journal(job)
        candidate_faults = faults.build_shunt_faults() + journal.faults + job.faults
        remaining_fault_count = min(
            self.rng.randint(4, 14), self.target_fault_count - self.fault_counts.total()
        )
        mean_request_interval = (
            job.request_count / remaining_fault_count * self.rng.choice([0.5, 1, 2])
        )
        should_abort, should_delete_journal = self.rng.random() < 0.15, self.rng.random() < 0.3
        while True:
            shunt_process, injected_fault_count = None, 0
            while remaining_fault_count:
                self._schedule_next_fault(candidate_faults, mean_request_interval)
                shunt_process = shunt_process or job.start()
                if not self._inject_next_fault(job, shunt_process):
                    break
                injected_fault_count += 1
                remaining_fault_count -= 1
                job.check_invariants(shunt_process.process.poll() is None)
            shunt_process = shunt_process or job.start()
            self._wait_for_event_or_exit(job, shunt_process, threading.Event())
            exit_code = shunt_process.process.returncode
            print(
                f"  {shunt_process.directory.name} exited with code {exit_code}",
                *shunt_process.stderr.splitlines()[-1:],
            )
            if (
                injected_fault_count
                and exit_code == 2
                and "of free disk space, but the job requires" in shunt_process.stderr
            ):
                continue
            assert exit_code in ((0, 1, -signal.SIGKILL) if injected_fault_count else (0,)), (
                shunt_process.stdout + shunt_process.stderr
            )
            job.check_invariants(False)
            if exit_code == 0 or self.shunt.get_job().get("state") == "done":
                self.outcome_counts["done"] += 1
                return True
            if should_abort and not remaining_fault_count:
                self.shunt("jobs", "abort", 1, **job.abort_environment)
                self.outcome_counts["aborted"] += 1
                return False
            if should_delete_journal and not job.needs_journal:
                print("  deleting the journal")
                journal.delete_contents()

    def _select_empty_journal(self, job):
        """Selects Redis at regular intervals instead of randomly, so every job kind uses it."""
        use_redis, self._redis_accumulator = divmod(
            self._redis_accumulator + self._redis_fraction, 1
        )
        journal = self._redis_journal if use_redis or job.needs_redis else self._file_journal
        journal.delete_contents()
        self.shunt.environment.update(journal.environment)
        self.outcome_counts["with Redis journal"] += journal is self._redis_journal
        return journal

    def _schedule_next_fault(self, candidate_faults, mean_request_interval):
        with self._lock:
            self._next_fault = self._fault_rng.choices(
                candidate_faults, [fault.weight for fault in candidate_faults]
            )[0]
            self._requests_until_fault = 1 + int(
                self._fault_rng.expovariate(1 / mean_request_interval)
            )
            self._fault_triggered.clear()

    @staticmethod
    def _wait_for_event_or_exit(job, shunt_process, event):
        """Waits until `event` is set or `shunt_process` exits.

        Calls job.check_invariants every 10 s, because a server can crash some time after a fault.
        """
        for poll_count in range(1, 7500):
            if event.wait(0.02) or shunt_process.process.poll() is not None:
                return
            if poll_count % 500 == 0:
                job.check_invariants(True)
        raise AssertionError("timed out after 150 s waiting for the job: " + shunt_process.stderr)

    def _inject_next_fault(self, job, shunt_process):
        self._wait_for_event_or_exit(job, shunt_process, self._fault_triggered)
        with self._lock:
            self._requests_until_fault = 0
        fault = self._next_fault
        time.sleep(0 if fault.request_fault else self._fault_rng.choice([0, 0.001, 0.005]))
        if not self._fault_triggered.is_set() or shunt_process.process.poll() is not None:
            return False
        print(f"  {fault.name}")
        fault.inject(shunt_process, self._fault_rng)
        self.fault_counts[fault.name] += 1
        return True
