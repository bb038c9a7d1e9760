"""Times flashback on MariaDB's system-versioned tables, and the PD reports on a fake PD server.

The durations of the reports include the fake server's response time.
"""

import json

from bench.commands import tickets
from bench.commands.scaling_benchmark import ScalingBenchmark
from bench.sysbench import SERVER_OPTIONS
from lab.mysql import MariaDb
from lab.tidb import FakePd, build_region, build_store


def measure_flashback(benchmark: ScalingBenchmark) -> None:
    with (
        MariaDb(benchmark.directory / "server", *SERVER_OPTIONS) as server,
        server.connect() as client,
    ):
        client("CREATE DATABASE bench", "USE bench")
        for row_count in benchmark.iterate_sizes("rows", 1000, 100_000):
            tickets.create_table(client, row_count, table_options="WITH SYSTEM VERSIONING")
            timestamp = client.query_scalar("SELECT CONCAT(UTC_TIMESTAMP(6), 'Z')")
            client("DELETE FROM tickets WHERE state = 'closed'")
            benchmark.measure_job(
                "tidb flashback",
                "tidb",
                "flashback",
                server.get_url("bench"),
                "tickets",
                "--to",
                timestamp,
                "--into=restored",
                set_up=lambda: client("DROP TABLE IF EXISTS restored, _shunt_progress"),
                verify_result=lambda: tickets.count_rows(client, "restored") == row_count,
            )


def measure_pd_reports(benchmark: ScalingBenchmark) -> None:
    for region_count in benchmark.iterate_sizes("regions", 100, 20_000):
        stores = [
            build_store(store_id, f"10.0.0.{store_id}:20160", region_count, zone=f"z{store_id % 3}")
            for store_id in range(1, 4 + region_count // 2000)
        ]
        regions = [build_region(region_id) for region_id in range(1, region_count)]
        pd_server = FakePd(
            {"replication": {}, "schedule": {}},
            stores,
            [*regions, build_region(region_count, leader=None, is_last=True)],
        )
        try:
            benchmark.measure_command(
                "tidb stores",
                "tidb",
                "stores",
                "--pd",
                pd_server.address,
                "--json",
                verify_output=lambda stdout: len(json.loads(stdout)["stores"]) == len(stores),
            )
            benchmark.measure_command(
                "tidb regions --no-leader",
                "tidb",
                "regions",
                "--pd",
                pd_server.address,
                "--no-leader",
                "--json",
                verify_output=lambda stdout: len(json.loads(stdout)["regions"]) == 1,
            )
        finally:
            pd_server.shutdown()
            pd_server.server_close()


def measure_all_sizes(benchmark: ScalingBenchmark) -> None:
    measure_flashback(benchmark)
    measure_pd_reports(benchmark)
