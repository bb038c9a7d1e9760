"""Times `shunt dml` with each supported statement type."""

from bench.commands import tickets
from bench.commands.scaling_benchmark import ScalingBenchmark
from bench.sysbench import SERVER_OPTIONS
from lab.mysql import Client, MariaDb

DELETE_SQL = "DELETE FROM tickets WHERE state = 'closed'"


def measure_commands(benchmark: ScalingBenchmark, client: Client, url: str, row_count: int) -> None:
    def reset_tables() -> None:
        client("DROP TABLE IF EXISTS _shunt_progress")
        tickets.create_table(client, row_count)
        client("CREATE OR REPLACE TABLE copy LIKE tickets")

    def measure_mode(
        mode: str, *arguments: str, table: str, predicate: str = "TRUE", expected_count: int
    ) -> None:
        benchmark.measure_job(
            f"dml {mode}",
            "dml",
            url,
            *arguments,
            set_up=reset_tables,
            verify_result=lambda: tickets.count_rows(client, table, predicate) == expected_count,
        )

    reset_tables()
    benchmark.measure_command(
        "dml, dry run", "dml", url, DELETE_SQL, verify_output=lambda stdout: "tickets" in stdout
    )
    measure_mode("DELETE", DELETE_SQL, table="tickets", expected_count=row_count * 3 // 4)
    measure_mode(
        "DELETE --archive-to",
        DELETE_SQL,
        "--archive-to=copy",
        table="copy",
        expected_count=row_count // 4,
    )
    measure_mode(
        "UPDATE",
        "UPDATE tickets SET fee = -1 WHERE state = 'closed'",
        table="tickets",
        predicate="fee < 0",
        expected_count=row_count // 4,
    )
    measure_mode(
        "INSERT SELECT",
        "INSERT INTO copy SELECT * FROM tickets WHERE state = 'closed'",
        table="copy",
        expected_count=row_count // 4,
    )


def measure_all_sizes(benchmark: ScalingBenchmark) -> None:
    with (
        MariaDb(benchmark.directory / "server", *SERVER_OPTIONS) as server,
        server.connect() as client,
    ):
        client("CREATE DATABASE bench", "USE bench")
        for row_count in benchmark.iterate_sizes("rows", 1000, 100_000):
            measure_commands(benchmark, client, server.get_url("bench"), row_count)
