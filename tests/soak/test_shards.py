"""Soak tests for resharding under the bank workload, and for restore."""

import pytest

from lab.process import wait_until
from lab.shards import PASSWORD
from shards import dumps
from shards.bank import EVEN_NAMESPACES, BankWorkload, create_bank_cluster
from shards.test_dump_faults import TRIGGER_DDL, RestoreScenario
from shards.test_resharding_under_load import MAP_SEQUENCE, start_routers_and_insert_accounts
from . import faults
from .fault_injector import JobSpec

pytestmark = pytest.mark.thorough
create_cluster = dumps.create_cluster

PASSWORD_ENVIRONMENT = {"SHUNT_PASSWORD": PASSWORD}


def build_shard_faults(proxies, servers, disk):
    return (
        faults.build_network_faults(proxies)
        + faults.build_process_faults("server", servers)
        + faults.build_server_disk_faults(disk, servers)
    )


def run_reshard_job(injector, cluster, disk, cross_shard):
    proxies = [cluster.start_proxy(shard) for shard in range(3)]
    start_routers_and_insert_accounts(cluster)
    for proxy in proxies:  # The filter excludes the routers' statements, which use the same proxy.
        injector.attach_mysql_proxy(
            proxy, lambda statement: statement.tag and "_shunt_commits" not in statement.sql
        )
    namespaces, shards = injector.rng.choice(
        [shard_map for shard_map in MAP_SEQUENCE if shard_map[0] != EVEN_NAMESPACES]
    )
    cluster.nodes = {int(shard): cluster.nodes[int(shard)] for shard in shards}
    new_map_path = cluster.write_new_map(namespaces)
    job_faults = build_shard_faults(proxies, cluster.servers, disk) + faults.build_process_faults(
        "router", cluster.routers, 14
    )
    with BankWorkload(cluster.routers, cross_shard, allow_errors=True, writer_count=2) as workload:
        workload.wait_for_transfers(5)
        is_complete = injector.run_with_faults(
            JobSpec(
                lambda: injector.shunt.start(
                    "shards", "apply", new_map_path, "--execute", "--chunk-size=50"
                ),
                job_faults,
                150,
                abort_environment=PASSWORD_ENVIRONMENT,
            )
        )
        workload.wait_for_transfers(5)
    wait_until(lambda: not cluster.fetch_all_rows("XA RECOVER"), "XA RECOVER to return no rows")
    workload.assert_balances_consistent(cluster.fetch_all_rows)
    injector.outcome_counts.update(
        {"transfers": len(workload.acknowledged_ids), "verified reads": workload.read_count}
    )
    assert cluster.list_reshard_artifacts() == []
    if is_complete:
        assert "No errors" in injector.shunt("shards", "check", new_map_path).stdout


def run_reshard_jobs(injector, servers, disk, directory, cross_shard):
    while injector.has_remaining_faults:
        cluster_directory = directory / f"bank{len(injector.shunt.processes)}"
        cluster_directory.mkdir()
        with create_bank_cluster(servers, cluster_directory) as cluster:
            run_reshard_job(injector, cluster, disk, cross_shard)


def test_apply(injector, mariadb_servers, disk, tmp_path):
    run_reshard_jobs(injector, mariadb_servers, disk, tmp_path, cross_shard=False)


def test_transfers(injector, mariadb_servers, disk, tmp_path):
    """Reshards as test_apply does, but with cross-shard transfers."""
    run_reshard_jobs(injector, mariadb_servers, disk, tmp_path, cross_shard=True)


def test_restore(injector, create_cluster, disk):
    def check_invariants(is_running):
        assert is_running or not {"old", "new"} <= scenario.read_table_states()

    scenario = RestoreScenario(
        create_cluster, injector.shunt, row_count=41_000, extra_sql=[TRIGGER_DDL]
    )
    for proxy in scenario.proxies:
        injector.attach_mysql_proxy(proxy)
    job_faults = build_shard_faults(scenario.proxies, scenario.target.servers, disk)
    while injector.has_remaining_faults:
        is_complete = injector.run_with_faults(
            JobSpec(
                scenario.start_restore,
                job_faults,
                60,
                check_invariants,
                abort_environment=PASSWORD_ENVIRONMENT,
            )
        )
        assert (
            scenario.read_table_states() in [{"new"}] + [{"old"}] * (not is_complete)
            and scenario.has_no_staging_tables()
        )
        scenario.reset_target()
