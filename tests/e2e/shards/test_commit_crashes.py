"""Tests cross-shard transactions when a router or a shard crashes during the commit."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.process import wait_until
from .bank import BankWorkload, create_bank_cluster, insert_accounts, BANK_TABLE_DDL
from .cluster import make_kill_action, expect_mysql_error, run_replica

pytestmark = pytest.mark.xdist_group("shards-commits")

COMMIT_STEP_PATTERNS = [
    "^XA START",
    "^INSERT INTO _shunt_commits",
    "^XA END",
    "^XA PREPARE",
    "^COMMIT",
    "^XA COMMIT",
]
TRANSFER_STATEMENTS = (
    "BEGIN",
    "UPDATE accounts SET balance = 90 WHERE owner = 100 AND slot = 0",
    "UPDATE accounts SET balance = 110 WHERE owner = 200 AND slot = 0",
    "COMMIT",
)
CHANGED_BALANCES_SQL = "SELECT balance FROM accounts WHERE balance <> 100"


@pytest.fixture(
    params=["mariadb_servers", pytest.param("mysql_servers", marks=pytest.mark.thorough)]
)
def cluster(request, tmp_path):
    """Yields a bank cluster with one router and with proxies in front of shards 1 and 2."""
    with create_bank_cluster(request.getfixturevalue(request.param), tmp_path) as bank_cluster:
        bank_cluster.proxies = {shard: bank_cluster.start_proxy(shard) for shard in (1, 2)}
        with bank_cluster.start_router().connect() as client:
            insert_accounts(client)
        yield bank_cluster


def wait_for_xa_recovery(cluster):
    wait_until(lambda: not cluster.fetch_all_rows("XA RECOVER"), "XA RECOVER to return no rows", 10)


@pytest.mark.parametrize("fault", ["disconnect", "drop_response"])
def test_transaction_commits_after_router_crash_only_if_coordinator_committed(cluster, fault):
    crashing_router = cluster.start_router()
    for step_pattern in COMMIT_STEP_PATTERNS:
        triggered = cluster.proxies[2 if "XA" in step_pattern else 1].add_failpoint(
            step_pattern, make_kill_action(crashing_router, fault)
        )
        with expect_mysql_error(2013):
            crashing_router.connect()(*TRANSFER_STATEMENTS)
        assert triggered.wait(10)
        # FOR UPDATE blocks until all in-flight and prepared transactions have finished.
        changed_balances = cluster.fetch_column_by_shard(CHANGED_BALANCES_SQL + " FOR UPDATE")
        is_committed = step_pattern == "^XA COMMIT" or (step_pattern, fault) == (
            "^COMMIT",
            "drop_response",
        )
        assert changed_balances == (
            [[], [90], [110]] if is_committed else [[], [], []]
        ), step_pattern
        cluster.router.connect()("UPDATE accounts SET balance = 100")
        crashing_router.start()
    wait_for_xa_recovery(cluster)


def test_transfers_stay_consistent_after_router_crash_at_each_commit_step(cluster):
    crashing_router = cluster.start_router()
    with BankWorkload(cluster.routers, cross_shard=True, allow_errors=True) as workload:
        for step_pattern in COMMIT_STEP_PATTERNS:
            assert (
                cluster.proxies[1]
                .add_failpoint(step_pattern, lambda _: crashing_router.kill())
                .wait(60)
            )
            wait_for_xa_recovery(cluster)
            crashing_router.start()
            workload.wait_for_transfers()
    wait_for_xa_recovery(cluster)
    workload.assert_balances_consistent(cluster.fetch_all_rows)


@pytest.mark.parametrize("crashing_shard", [1, 2])
def test_transfers_stay_consistent_after_shard_crash_at_each_commit_step(cluster, crashing_shard):
    """Triggers the crash from the proxy of shard 1.

    With crashing_shard=2, the killed server is usually the other member of the transaction: the
    coordinator, or a participant with a prepared XA branch.
    """
    server = cluster.servers[crashing_shard]
    with BankWorkload(cluster.routers, cross_shard=True, allow_errors=True) as workload:
        for step_pattern in COMMIT_STEP_PATTERNS:
            assert cluster.proxies[1].add_failpoint(step_pattern, lambda _: server.kill()).wait(60)
            server.start()
            wait_for_xa_recovery(cluster)
            workload.wait_for_transfers()
    wait_for_xa_recovery(cluster)
    workload.assert_balances_consistent(cluster.fetch_all_rows)


@pytest.mark.parametrize(
    "step_pattern, expected_balances", [("^XA PREPARE", []), ("^XA COMMIT", [90, 110])]
)
def test_prepared_branch_matches_coordinator_outcome_after_shard_restart(
    cluster, step_pattern, expected_balances
):
    server, client = cluster.servers[2], cluster.router.connect()

    def kill_server_after_prepare(statement):
        wait_until(
            lambda: cluster.execute(2, "XA RECOVER"), "the XA branch on shard 2 to be prepared"
        )
        server.kill()
        statement.disconnect = True

    if expected_balances:
        triggered = cluster.proxies[2].add_failpoint("^XA COMMIT", kill_server_after_prepare)
        client(*TRANSFER_STATEMENTS)
    else:
        triggered = cluster.proxies[1].add_failpoint("^COMMIT", kill_server_after_prepare)
        with expect_mysql_error(1429, "on all shards or on none"):
            client(*TRANSFER_STATEMENTS)
    assert triggered.wait(60)
    server.start()
    wait_for_xa_recovery(cluster)
    assert [row[0] for row in cluster.fetch_all_rows(CHANGED_BALANCES_SQL)] == expected_balances


def test_prepare_delivered_after_router_crash_is_rolled_back(cluster):
    crashing_router = cluster.start_router()
    cluster.proxies[2].add_failpoint(
        "^XA PREPARE", lambda _: crashing_router.kill() or time.sleep(1)
    )
    with expect_mysql_error(2013):
        crashing_router.connect()(*TRANSFER_STATEMENTS)
    assert cluster.fetch_column_by_shard(CHANGED_BALANCES_SQL + " FOR UPDATE") == [[], [], []]
    wait_for_xa_recovery(cluster)


@pytest.mark.parametrize(
    "step_pattern, expected_balances", [("^XA PREPARE", []), ("^COMMIT", [90, 110])]
)
def test_router_suspended_during_commit_leaves_no_prepared_branch(
    cluster, step_pattern, expected_balances
):
    suspended_router = cluster.start_router()
    triggered = cluster.proxies[1 if expected_balances else 2].add_failpoint(
        step_pattern, lambda _: os.kill(suspended_router.pid, signal.SIGSTOP)
    )
    with ThreadPoolExecutor() as executor:
        executor.submit(suspended_router.connect(), *TRANSFER_STATEMENTS)
        try:
            assert triggered.wait(30)
            assert [
                row[0] for row in cluster.fetch_all_rows(CHANGED_BALANCES_SQL + " FOR UPDATE")
            ] == expected_balances
        finally:
            suspended_router.kill()


def test_xa_recovery_does_not_abort_slow_commit(cluster):
    cluster.start_router()
    cluster.proxies[1].add_failpoint("^COMMIT", lambda _: time.sleep(1.5))
    cluster.router.connect()(*TRANSFER_STATEMENTS)
    assert cluster.fetch_column_by_shard(CHANGED_BALANCES_SQL) == [[], [90], [110]]


def build_shard_2_xid(cluster):
    """Returns the XID of a branch on shard 2 whose commit record is row '00b' on shard 1."""
    cluster_id = cluster.execute(0, "SELECT state FROM _shunt_shards")[0][0].split('"cluster":"')[
        1
    ][:12]
    return f"'shunt-{cluster_id}-1-00b-', '2'"


def test_stalled_xa_recovery_does_not_block_commits(cluster):
    def block_on_named_lock(statement):
        statement.sql = (
            f"({statement.sql}) UNION ALL (SELECT 1 FROM DUAL WHERE {get_lock_sql} IS NULL)"
        )

    xid, get_lock_sql = build_shard_2_xid(cluster), "GET_LOCK('stall', 120)"
    lock_waiters_sql = "SELECT ID FROM information_schema.PROCESSLIST WHERE STATE = 'User lock'"
    cluster.proxies[1].add_failpoint("id = '00b' FOR UPDATE", block_on_named_lock)
    with cluster.servers[1].connect() as lock_holder:
        lock_holder(f"DO {get_lock_sql}")
        cluster.execute(
            2,
            f"XA START {xid}",
            "INSERT INTO entries (owner) VALUES (200)",
            f"XA END {xid}",
            f"XA PREPARE {xid}",
        )
        wait_until(lambda: lock_holder(lock_waiters_sql), "the router to query the commit record")
        cluster.router.connect()("SET innodb_lock_wait_timeout = 1", *TRANSFER_STATEMENTS)
        assert lock_holder(lock_waiters_sql)
    wait_for_xa_recovery(cluster)
    assert cluster.fetch_column_by_shard(CHANGED_BALANCES_SQL) == [[], [90], [110]]
    assert not cluster.fetch_all_rows("SELECT 1 FROM entries")


def test_old_commit_records_are_purged_unless_referenced_by_prepared_branch(cluster):
    xid = build_shard_2_xid(cluster)
    with cluster.servers[2].connect(cluster.database) as participant:
        if "MariaDB" not in participant.query_scalar("SELECT VERSION()"):
            participant("SET xa_detach_on_prepare = OFF")
        with cluster.servers[1].connect(cluster.database) as coordinator:
            coordinator(
                "BEGIN",
                "INSERT INTO _shunt_commits (id) VALUES ('00b'), "
                + ", ".join(f"('00a{index}')" for index in range(3000)),
            )
            participant(
                f"XA START {xid}", TRANSFER_STATEMENTS[2], f"XA END {xid}", f"XA PREPARE {xid}"
            )
            coordinator("COMMIT")
            coordinator("BEGIN", "UPDATE _shunt_commits SET turns = 1 WHERE id = 'turn'")
            cluster.start_router()
            wait_until(
                lambda: cluster.execute(1, "SELECT id FROM _shunt_commits WHERE id < '00c'")
                == [(b"00b",)],
                "unreferenced commit records to be purged",
                20,
            )
    wait_for_xa_recovery(cluster)
    assert cluster.fetch_column_by_shard(CHANGED_BALANCES_SQL) == [[], [], [110]]


@pytest.mark.parametrize("step_pattern", ["^COMMIT", "^XA COMMIT"])
def test_transfers_stay_consistent_after_failover_during_commit(
    mariadb_servers, tmp_path, step_pattern
):
    primary = mariadb_servers[1]
    with create_bank_cluster(mariadb_servers, tmp_path) as cluster, run_replica(
        cluster, 1, BANK_TABLE_DDL, True
    ) as replica:
        proxy = cluster.start_proxy(1)
        cluster.nodes[1].append((replica.port, cluster.database))
        insert_accounts(cluster.start_router().connect())
        with BankWorkload(cluster.routers, cross_shard=True, allow_errors=True) as workload:
            workload.wait_for_transfers()
            assert proxy.add_failpoint(step_pattern, make_kill_action(primary, "disconnect")).wait(
                60
            )
            replica.promote_to_primary()
            cluster.servers = [mariadb_servers[0], replica, mariadb_servers[2]]
            wait_for_xa_recovery(cluster)
            workload.wait_for_transfers()
        wait_for_xa_recovery(cluster)
        workload.assert_balances_consistent(cluster.fetch_all_rows)
        cluster.router.kill()
        cluster.servers = mariadb_servers
    # Roll back the prepared XA branches on the old primary, which would block other tests.
    with primary.connect() as client:
        for *_, xid in client("XA RECOVER FORMAT = 'SQL'"):
            client(f"XA ROLLBACK {xid}")
