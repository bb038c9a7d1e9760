"""Times `shunt jobs list` and `shunt jobs show` on journals with up to 300 jobs."""

import json
import subprocess

from bench.commands.scaling_benchmark import ScalingBenchmark
from lab.demo import SHUNT_BINARY
from lab.mysql import MariaDb


def measure_all_sizes(benchmark: ScalingBenchmark) -> None:
    with MariaDb(benchmark.directory / "server") as server, server.connect() as client:
        client("CREATE DATABASE bench", "CREATE TABLE bench.t (id INT PRIMARY KEY)")
        existing_job_count = 0
        for job_count in benchmark.iterate_sizes("jobs", 1, 30):
            for job_index in range(existing_job_count, job_count):
                for journal in benchmark.journals.values():
                    subprocess.run(
                        [
                            SHUNT_BINARY,
                            "dml",
                            server.get_url("bench"),
                            f"DELETE FROM t WHERE id = {job_index}",
                            "--execute",
                            "--journal",
                            journal,
                        ],
                        check=True,
                        capture_output=True,
                    )
            existing_job_count = job_count
            benchmark.measure_on_each_journal(
                "jobs list",
                "jobs",
                "list",
                "--json",
                verify_output=lambda stdout: len(json.loads(stdout)["jobs"]) == job_count,
            )
            benchmark.measure_on_each_journal(
                "jobs show",
                "jobs",
                "show",
                str(job_count),
                "--json",
                verify_output=lambda stdout: json.loads(stdout)["state"] == "done",
            )
