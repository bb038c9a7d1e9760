"""Times each mode of `shunt reindex` on order documents with nested fields and custom routing."""

import json
import random
import subprocess
from collections.abc import Iterator

from bench.commands.scaling_benchmark import ScalingBenchmark
from lab.demo import SHUNT_BINARY
from lab.node_packages import copy_example_scripts
from lab.opensearch import NEW_VERSION, OLD_VERSION, OpenSearch
from lab.process import run_servers

INDEX_BODY = {
    "settings": {"number_of_shards": 2, "number_of_replicas": 0},
    "mappings": {
        "properties": {
            "@timestamp": {"type": "date"},
            "day": {"type": "keyword"},
            "buyer": {"type": "keyword"},
            "lines": {
                "type": "nested",
                "properties": {"article": {"type": "keyword"}, "count": {"type": "integer"}},
            },
        }
    },
}


def generate_orders(document_count: int) -> Iterator[tuple[dict[str, str], str]]:
    rng = random.Random(2)
    for order_id in range(document_count):
        buyer_name = f"käufer-{rng.randrange(5000)}"
        yield {"_id": str(order_id), "routing": buyer_name}, json.dumps(
            {
                "@timestamp": 1_735_689_600_000 + order_id * 60_000,
                "buyer": buyer_name,
                "lines": [
                    {"article": f"A{rng.randrange(900)}", "count": rng.randint(1, 9)}
                    for _ in range(rng.randint(1, 3))
                ],
            }
        )


def measure_all_sizes(benchmark: ScalingBenchmark) -> None:
    mutator_path = copy_example_scripts(benchmark.directory / "scripts") / "mutators/add-day.js"
    source = OpenSearch(benchmark.directory / "source", OLD_VERSION, fast_startup=False)
    destination = OpenSearch(benchmark.directory / "dest", NEW_VERSION, fast_startup=False)
    base_arguments = [
        "reindex",
        "--source",
        source.url,
        "--dest",
        destination.url,
        "-i",
        "orders",
        "-d",
        "orders",
    ]

    def load_source(document_count: int) -> None:
        source.request_json("DELETE", "/orders*")
        source.request_json("PUT", "/orders", INDEX_BODY)
        source.load_documents("orders", generate_orders(document_count))

    def clear_destination() -> None:
        destination.request_json("DELETE", "/orders*")

    def measure_mode(mode: str, expected_count: int, *flags: str) -> None:
        benchmark.measure_job(
            f"reindex{mode}",
            *base_arguments,
            *flags,
            set_up=clear_destination,
            verify_result=lambda: destination.count_documents("orders") == expected_count,
        )

    with run_servers(source, destination):
        # Three untimed copies warm up the JVMs.
        load_source(100_000)
        for _ in range(3):
            subprocess.run(
                [
                    SHUNT_BINARY,
                    *base_arguments,
                    "--execute",
                    "--verify=full",
                    "--journal",
                    benchmark.directory / "warm-up",
                ],
                check=True,
                capture_output=True,
            )
            clear_destination()
        for document_count in benchmark.iterate_sizes("documents", 100, 20_000):
            load_source(document_count)
            clear_destination()
            benchmark.measure_command(
                "reindex, dry run",
                *base_arguments,
                verify_output=lambda stdout: f"{document_count:,}" in stdout,
            )
            measure_mode("", document_count)
            measure_mode(" --mutators", document_count, "--mutators", str(mutator_path))
            measure_mode(" --verify full", document_count, "--verify=full")
            measure_mode(" --split-by", document_count, "--split-by=@timestamp")
            measure_mode(
                " --catch-up --delete-missing --switch-alias",
                document_count,
                "--catch-up=@timestamp",
                "--delete-missing",
                "--switch-alias=live",
            )
            clear_destination()
            journal_flags = ["--journal", benchmark.journals["Redis"]]
            with subprocess.Popen(
                [SHUNT_BINARY, "worker", "--quiet", *journal_flags], stdout=subprocess.DEVNULL
            ) as worker:
                try:
                    benchmark.measure_command(
                        "reindex, on Redis with a worker",
                        *base_arguments,
                        "--execute",
                        *journal_flags,
                        verify_output=lambda _: destination.count_documents("orders")
                        == document_count,
                    )
                finally:
                    worker.terminate()
