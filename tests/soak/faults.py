"""Fault definitions. Each fault restores what it disrupted before it returns, except shunt."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Fault:
    name: str
    weight: float
    inject: Callable = lambda shunt_process, rng: None
    # "disconnect" or "drop_response": applied to the request that triggers the fault.
    request_fault: str | None = None


def wait_for_exit(shunt_process, timeout_seconds):
    with contextlib.suppress(subprocess.TimeoutExpired):
        shunt_process.process.wait(timeout_seconds)


def choose_outage_seconds(rng, long_outage_probability=0.03):
    """Returns a duration that occasionally exceeds the 10 s lease TTL and commit timeout."""
    return 12 if rng.random() < long_outage_probability else rng.choice([0.1, 0.3, 1.3])


def suspend_temporarily(send_signal, duration_seconds):
    send_signal(signal.SIGSTOP)
    try:
        time.sleep(duration_seconds)
    finally:
        send_signal(signal.SIGCONT)


def build_shunt_faults():
    return [
        Fault("kill shunt", 30, lambda shunt_process, _: shunt_process.kill()),
        Fault(
            "suspend shunt",
            7,
            lambda shunt_process, rng: suspend_temporarily(
                shunt_process.process.send_signal, choose_outage_seconds(rng)
            ),
        ),
    ]


def build_network_faults(proxies):
    return [
        Fault("disconnect before request", 8, request_fault="disconnect"),
        Fault("drop response", 12, request_fault="drop_response"),
        Fault("drop all connections", 8, lambda _, rng: rng.choice(proxies).drop_connections()),
    ]


def restart_servers(*servers):
    for server in servers:
        server.kill()
        server.spawn()
    for server in servers:
        server.start()


def build_process_faults(role, servers, kill_weight=8):
    def suspend_server(_, rng):
        pid = rng.choice(servers).pid
        suspend_temporarily(
            lambda signal_number: os.kill(pid, signal_number), choose_outage_seconds(rng)
        )

    return [
        Fault(f"kill {role}", kill_weight, lambda _, rng: restart_servers(rng.choice(servers))),
        Fault(f"suspend {role}", 7, suspend_server),
    ]


def build_server_disk_faults(disk, servers_to_restart=()):
    """Returns a fault that fills `disk`, then frees it and restarts `servers_to_restart`.

    Without a restart, MariaDB checks for free space again only after 60 s.
    """

    def fill_disk(shunt_process, _):
        with disk.exhaust_space():
            wait_for_exit(shunt_process, 0.7)
        restart_servers(*servers_to_restart)

    return [Fault("fill server disk", 5 * disk.is_mounted, fill_disk)]
