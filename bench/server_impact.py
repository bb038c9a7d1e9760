"""Measures a workload's effect on MariaDB: client latency, transaction duration and purge time."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from lab.mysql import Client, MariaDb
from lab.process import wait_until

WRITE_INTERVAL_SECONDS = 0.02
# InnoDB refreshes information_schema.INNODB_TRX only if it has not been read for 0.1 s.
POLL_INTERVAL_SECONDS = 0.11


@dataclass
class ServerImpact:
    elapsed_seconds: float
    # The time until InnoDB has also purged the old row versions, which it does after the commit.
    seconds_until_purged: float
    # The 99th percentile latency of a concurrent client that updates one random row per statement.
    p99_latency_seconds: float
    # An upper bound that exceeds the actual duration by at most 2 * POLL_INTERVAL_SECONDS.
    max_transaction_seconds: float


def wait_for_purge(client: Client) -> None:
    wait_until(
        lambda: client("SHOW STATUS LIKE 'Innodb_history_list_length'")[0][1] == "0",
        "Innodb_history_list_length to reach 0",
        600,
    )


def measure_server_impact(
    server: MariaDb,
    build_update: Callable[[random.Random], str],
    run_workload: Callable[[], object],
) -> ServerImpact:
    """Calls `run_workload` while a concurrent client executes statements from `build_update`."""
    stop_event = threading.Event()
    latencies: list[float] = []
    # A transaction that no poll observes can last up to one poll interval.
    max_transaction_seconds = POLL_INTERVAL_SECONDS

    def run_writer(client: Client) -> None:
        # Latency is measured from each write's scheduled time to avoid coordinated omission: a
        # blocked write also adds to the latency of the writes that are queued after it.
        rng, scheduled_time = random.Random(0), time.monotonic()
        while not stop_event.is_set() or scheduled_time < end_time:
            time.sleep(max(0, scheduled_time - time.monotonic()))
            client(build_update(rng))
            latencies.append(time.monotonic() - scheduled_time)
            scheduled_time += WRITE_INTERVAL_SECONDS

    def poll_transactions(client: Client) -> None:
        nonlocal max_transaction_seconds
        # Maps each open transaction's ID to a lower bound on its start time.
        min_start_times: dict[int, float] = {}
        last_poll_time = time.monotonic()
        while not stop_event.wait(POLL_INTERVAL_SECONDS) or min_start_times:
            poll_time = time.monotonic()
            max_transaction_seconds = max(
                [
                    max_transaction_seconds,
                    *(poll_time - min_start_time for min_start_time in min_start_times.values()),
                ]
            )
            min_start_times = {
                transaction_id: min_start_times.get(transaction_id, last_poll_time)
                for transaction_id, in client(
                    "SELECT trx_id FROM information_schema.INNODB_TRX WHERE trx_rows_modified > 1"
                )
            }
            last_poll_time = poll_time
            time.sleep(POLL_INTERVAL_SECONDS if stop_event.is_set() else 0)

    with server.connect("bench") as writer_client, server.connect() as monitor_client:
        writer_client("SET innodb_lock_wait_timeout = 3600")
        threads = [
            threading.Thread(target=run_writer, args=[writer_client]),
            threading.Thread(target=poll_transactions, args=[monitor_client]),
        ]
        for thread in threads:
            thread.start()
        start_time = time.monotonic()
        try:
            run_workload()
        finally:
            end_time = time.monotonic()
            stop_event.set()
            for thread in threads:
                thread.join()
        wait_for_purge(monitor_client)
    return ServerImpact(
        end_time - start_time,
        time.monotonic() - start_time,
        sorted(latencies)[len(latencies) * 99 // 100],
        max_transaction_seconds,
    )
