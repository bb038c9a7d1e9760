"""A bank transfer workload that runs through routers, and the invariants that it checks."""

import contextlib
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pymysql

from lab.process import wait_until
from .cluster import Cluster

OWNER_COUNT, ACCOUNTS_PER_OWNER, INITIAL_BALANCE = 300, 4, 100
TOTAL_BALANCE = OWNER_COUNT * ACCOUNTS_PER_OWNER * INITIAL_BALANCE
BANK_TABLE_DDL = [
    "CREATE TABLE accounts (owner INT, slot INT, balance INT, PRIMARY KEY (owner, slot))",
    "CREATE TABLE entries (id BIGINT AUTO_INCREMENT PRIMARY KEY, owner INT, transfer INT,"
    " amount INT, KEY (owner))",
]


def build_namespaces(default_shard=0, **key_ranges):
    """Returns the map's `namespaces` YAML. `s1=[100, 199]` assigns that key range to shard 1."""
    keys = ", ".join(
        f"{{shard_id: {shard_name[1:]}, values: [{key_range}]}}"
        for shard_name, key_range in key_ranges.items()
    )
    return "namespaces:\n" + "".join(
        f"  - {{namespace: {table}, index: owner, default_shard: {default_shard},"
        f" keys: [{keys}]}}\n"
        for table in ("accounts", "entries")
    )


EVEN_NAMESPACES = build_namespaces(s1=[100, 199], s2=[200, 299])


def create_bank_cluster(servers, directory, namespaces=EVEN_NAMESPACES):
    return Cluster(servers, directory, BANK_TABLE_DDL, namespaces)


def insert_accounts(client):
    client(
        "INSERT INTO accounts VALUES "
        + ", ".join(
            f"({owner}, {slot}, {INITIAL_BALANCE})"
            for owner in range(OWNER_COUNT)
            for slot in range(ACCOUNTS_PER_OWNER)
        )
    )


class BankWorkload:
    """Runs concurrent transfers. Writer threads use disjoint owners, so their locks never conflict.

    If `cross_shard` is false, each transfer stays within one owner and preserves every shard's
    total balance, so one reader thread per router also checks the sum over all shards.
    """

    def __init__(self, routers, cross_shard, allow_errors=False, writer_count=3):
        self.acknowledged_ids, self.errors, self.read_count = set(), [], 0
        self._routers, self._cross_shard, self._allow_errors = routers, cross_shard, allow_errors
        self._transfer_ids, self._stop_event = itertools.count(1), threading.Event()
        self._pool = ThreadPoolExecutor(writer_count + len(routers))
        self._futures = [
            self._pool.submit(
                self._run_client_loop,
                self._execute_transfer,
                i,
                range(i, OWNER_COUNT, writer_count),
            )
            for i in range(writer_count)
        ]
        if not cross_shard:
            self._futures += [
                self._pool.submit(self._run_client_loop, self._check_totals, i, None)
                for i in range(len(routers))
            ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        for future in self._futures:
            future.result()
        assert self._allow_errors or not self.errors

    def wait_for_transfers(self, transfer_count=20):
        expected_count = len(self.acknowledged_ids) + transfer_count
        wait_until(
            lambda: len(self.acknowledged_ids) >= expected_count
            or any(future.done() for future in self._futures),
            "transfers to commit",
        )

    def _run_client_loop(self, operation, seed, owners):
        rng, client = random.Random(seed), None
        while not self._stop_event.wait(0.02):
            try:
                client = client or self._routers[seed % len(self._routers)].connect()
                operation(client, rng, owners)
            except pymysql.MySQLError as error:
                self.errors.append(error)
                with contextlib.suppress(AttributeError, pymysql.MySQLError):
                    client.close()
                client = None
        if client:
            client.close()

    def _execute_transfer(self, client, rng, owners):
        transfer_id, amount = next(self._transfer_ids), rng.randint(1, 9)
        payer = rng.choice(owners)
        postings = zip(
            (payer, rng.choice(owners) if self._cross_shard else payer),
            rng.sample(range(ACCOUNTS_PER_OWNER), 2),
            (-amount, amount),
        )
        client("BEGIN")
        for owner, slot, delta in postings:
            predicate = f"owner = {owner} AND slot = {slot}"
            balance = client.query_scalar(
                f"SELECT balance FROM accounts WHERE {predicate} FOR UPDATE"
            )
            client(
                f"UPDATE accounts SET balance = {balance + delta} WHERE {predicate}",
                "INSERT INTO entries (owner, transfer, amount)"
                f" VALUES ({owner}, {transfer_id}, {delta})",
            )
        client("COMMIT")
        self.acknowledged_ids.add(transfer_id)

    def _check_totals(self, client, rng, _):
        assert client("SELECT SUM(balance), COUNT(*) FROM accounts") == [
            (TOTAL_BALANCE, OWNER_COUNT * ACCOUNTS_PER_OWNER)
        ]
        min_transfer_count = len(self.acknowledged_ids)
        [(entry_count, net_amount)] = client(
            "SELECT COUNT(*), IFNULL(SUM(amount), 0) FROM accounts a JOIN"
            " entries e ON e.owner = a.owner WHERE slot = 0"
        )
        assert net_amount == 0 and entry_count >= 2 * min_transfer_count
        assert (
            client.query_scalar(
                f"SELECT SUM(balance) FROM accounts WHERE owner = {rng.randrange(OWNER_COUNT)}"
            )
            == ACCOUNTS_PER_OWNER * INITIAL_BALANCE
        )
        self.read_count += 1

    def assert_balances_consistent(self, fetch_all_rows):
        """Checks accounts against entries. `fetch_all_rows(query)` reads each shard directly."""
        accounts = fetch_all_rows("SELECT owner, balance FROM accounts")
        entries = fetch_all_rows("SELECT owner, amount, transfer, id FROM entries")
        assert (
            len(accounts) == OWNER_COUNT * ACCOUNTS_PER_OWNER
            and sum(row[1] for row in accounts) == TOTAL_BALANCE
        )
        assert len({row[3] for row in entries}) == len(entries)
        amounts_by_transfer = {}
        balance_differences = dict.fromkeys(
            range(OWNER_COUNT), ACCOUNTS_PER_OWNER * INITIAL_BALANCE
        )
        for owner, amount, transfer_id, _ in entries:
            amounts_by_transfer.setdefault(transfer_id, []).append(amount)
            balance_differences[owner] += amount
        for owner, balance in accounts:
            balance_differences[owner] -= balance
        assert not any(balance_differences.values())
        assert all(
            len(amounts) == 2 and sum(amounts) == 0 for amounts in amounts_by_transfer.values()
        )
        assert self.acknowledged_ids <= set(amounts_by_transfer)
