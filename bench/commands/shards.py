"""Times the `shunt shards` commands on a cluster of two shards."""

from pathlib import Path

from bench.commands import tickets
from bench.commands.scaling_benchmark import ScalingBenchmark
from bench.sysbench import SERVER_OPTIONS
from lab.mysql import MariaDb
from lab.process import run_servers
from lab.shards import Router, build_shards_yaml, create_database


class ShardedCluster:
    """Two shards, with tenants 50 to 99 on shard 1. Each also has the unsharded table `notes`."""

    def __init__(self, directory: Path, servers: list[MariaDb], row_count: int) -> None:
        self.directory, self._servers, self._row_count = directory, servers, row_count
        self._clients = [server.connect() for server in servers]
        self._router: Router | None = None
        self._router_count = 0

    def write_shard_map(self, split_point: int) -> Path:
        """Writes a shard map that assigns tenants `split_point` to 99 to shard 1."""
        map_path = self.directory / f"from-{split_point}.conf"
        map_path.write_text(
            "version: 1\nnamespaces: [{namespace: tickets, index: tenant, default_shard: 0,"
            f" keys: [{{shard_id: 1, values: [[{split_point}, 99]]}}]}}]\n"
            + build_shards_yaml(
                {i: [(server.port, "bench")] for i, server in enumerate(self._servers)}
            )
        )
        return map_path

    def clear_databases(self) -> None:
        self.stop_router()
        for server, client in zip(self._servers, self._clients):
            client("DROP DATABASE IF EXISTS bench")
            create_database(server, "bench")
            client("USE bench")

    def reload_and_start_router(self) -> None:
        """Recreates and loads the tables on both shards, then starts a new router."""
        self.clear_databases()
        for client, predicate in zip(self._clients, ["tenant < 50", "tenant >= 50"]):
            tickets.create_table(client, self._row_count, predicate)
            client(
                "CREATE TABLE notes (PRIMARY KEY (tenant, number))"
                " SELECT tenant, number, title FROM tickets WHERE state = 'closed'"
            )
        self._router_count += 1
        self._router = Router(
            self.directory / f"router-{self._row_count}-{self._router_count}",
            self.write_shard_map(50),
        )
        self._router.start()

    def stop_router(self) -> None:
        if self._router:
            self._router.kill()

    def is_split_at(self, split_point: int) -> bool:
        """Returns whether shard 0 has `split_point` percent of the rows and shard 1 the others."""
        return [tickets.count_rows(client) * 100 for client in self._clients] == [
            self._row_count * split_point,
            self._row_count * (100 - split_point),
        ]


def measure_commands(benchmark: ScalingBenchmark, cluster: ShardedCluster) -> None:
    old_map_path, new_map_path = cluster.write_shard_map(50), cluster.write_shard_map(25)
    dump_path = benchmark.directory / "dump"
    cluster.reload_and_start_router()
    benchmark.measure_command(
        "shards check",
        "shards",
        "check",
        old_map_path,
        verify_output=lambda stdout: "tickets" in stdout,
    )
    benchmark.measure_command(
        "shards apply, dry run",
        "shards",
        "apply",
        new_map_path,
        verify_output=lambda stdout: "tickets" in stdout,
    )
    for mode in "local_only", "full_node", "sharded_only", "all":
        dump_path.unlink(missing_ok=True)
        benchmark.measure_command(
            f"shards dump --mode {mode}",
            "shards",
            "dump",
            old_map_path,
            dump_path,
            "--mode",
            mode,
            verify_output=lambda _: dump_path.stat().st_size > 0,
        )
    benchmark.measure_command(
        "shards restore, dry run",
        "shards",
        "restore",
        old_map_path,
        dump_path,
        "--replace",
        verify_output=lambda stdout: "tickets" in stdout,
    )
    benchmark.measure_job(
        "shards restore --replace, with a running router",
        "shards",
        "restore",
        old_map_path,
        dump_path,
        "--replace",
        set_up=lambda: None,
        verify_result=lambda: cluster.is_split_at(50),
    )
    benchmark.measure_job(
        "shards restore, with a different shard map",
        "shards",
        "restore",
        new_map_path,
        dump_path,
        set_up=cluster.clear_databases,
        verify_result=lambda: cluster.is_split_at(25),
    )
    benchmark.measure_job(
        "shards apply, moving 25% of the rows",
        "shards",
        "apply",
        new_map_path,
        set_up=cluster.reload_and_start_router,
        verify_result=lambda: cluster.is_split_at(25),
    )


def measure_all_sizes(benchmark: ScalingBenchmark) -> None:
    servers = [
        MariaDb(
            benchmark.directory / f"shard{i}", *SERVER_OPTIONS, "--log-bin-trust-function-creators"
        )
        for i in range(2)
    ]
    with run_servers(*servers):
        for row_count in benchmark.iterate_sizes("rows", 1000, 100_000):
            cluster = ShardedCluster(benchmark.directory, servers, row_count)
            try:
                measure_commands(benchmark, cluster)
            finally:
                cluster.stop_router()
