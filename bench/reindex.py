"""Compares `shunt reindex` with remote _reindex, elasticdump and prebuilt bulk requests."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from bench.measurement import Measurement, compare_durations, format_duration
from bench.reindex_data import MAPPINGS, generate_log_documents
from bench.timed_run import RunResult, run_shunt
from lab.node_packages import copy_example_scripts, install_elasticdump
from lab.opensearch import NEW_VERSION, OLD_VERSION, OpenSearch
from lab.process import run_servers


@dataclass(frozen=True)
class Dataset:
    title: str
    index_count: int
    shard_count: int
    documents_per_index: int
    words_per_document: int
    baseline_batch_size: int
    repetition_count: int = 1
    warmup_methods: tuple[str, ...] = ()  # Copy methods that run once before the measurements.

    def build_index_body(self, **settings: object) -> object:
        settings.update(number_of_shards=self.shard_count, number_of_replicas=0)
        return {"settings": settings, "mappings": MAPPINGS}

    def generate_documents(self) -> Iterator[tuple[dict[str, str], str]]:
        return generate_log_documents(self.documents_per_index, self.words_per_document)


CASES = {
    "logs": Dataset("300,000 log lines", 1, 3, 300_000, 15, 10_000, repetition_count=3),
    "ten-times": Dataset("3M log lines", 1, 3, 3_000_000, 15, 10_000),
    "large-documents": Dataset("3,000 of 100 KB", 1, 3, 3000, 14_300, 100),
    "tiny-indices": Dataset(
        "500 indices of 20", 500, 1, 20, 15, 10_000, warmup_methods=("shunt", "_reindex")
    ),
}


class ReindexBenchmark:
    """Each copy method starts with no destination index and ends with searchable, durable data."""

    def __init__(
        self, source: OpenSearch, destination: OpenSearch, directory: Path, dataset: Dataset
    ) -> None:
        self.source, self.destination = source, destination
        self.directory, self.dataset = directory, dataset
        self.index_names = [f"bench-{i:03}" for i in range(dataset.index_count)]
        self.run_results: list[RunResult] = []

    def load_source(self) -> None:
        def load_index(index_name: str) -> None:
            self.source.request_json("PUT", f"/{index_name}", self.dataset.build_index_body())
            self.source.load_documents(index_name, self.dataset.generate_documents())

        self.source.request_json("DELETE", "/bench-*")
        self.for_each_index(load_index)
        self.source.request_json("POST", "/bench-*/_flush")

    def for_each_index(self, process_index: Callable[[str], object]) -> None:
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(process_index, self.index_names))

    def copy_with_shunt(self, *flags: str | Path) -> None:
        self.run_results.append(
            run_shunt(
                self.directory,
                "reindex",
                "--source",
                self.source.url,
                "--dest",
                self.destination.url,
                "-i",
                "bench-*",
                "-d",
                "bench-*",
                "--execute",
                *flags,
            )
        )

    def copy_with_remote_reindex(self) -> None:
        def copy_index(index_name: str) -> None:
            self.destination.request_json("PUT", f"/{index_name}", self.dataset.build_index_body())
            self.destination.request_json(
                "POST",
                "/_reindex?refresh=true",
                {
                    "source": {
                        "remote": {"host": self.source.url},
                        "index": index_name,
                        "size": self.dataset.baseline_batch_size,
                    },
                    "dest": {"index": index_name},
                },
            )

        self.for_each_index(copy_index)

    def copy_with_elasticdump(self) -> None:
        def copy_index(index_name: str) -> None:
            self.destination.request_json("PUT", f"/{index_name}", self.dataset.build_index_body())
            subprocess.run(
                [
                    "node",
                    install_elasticdump(),
                    f"--input={self.source.url}/{index_name}",
                    f"--output={self.destination.url}/{index_name}",
                    f"--limit={self.dataset.baseline_batch_size}",
                    "--noRefresh",
                    "--quiet",
                    "--intervalCap=1000",
                ],
                check=True,
            )
            self.destination.request_json("POST", f"/{index_name}/_refresh")

        self.for_each_index(copy_index)

    @cached_property
    def bulk_bodies(self) -> list[bytes]:
        operations = [
            f'{json.dumps({"create": metadata})}\n{document}\n'.encode()
            for metadata, document in self.dataset.generate_documents()
        ]
        batch_size = min(10_000, 4_000_000 // len(operations[0]))
        return [
            b"".join(operations[i : i + batch_size]) for i in range(0, len(operations), batch_size)
        ]

    def send_prebuilt_bulk_requests(self) -> None:
        """Sends `bulk_bodies` on 3 threads, which gives a lower bound on the copy time.

        It does not read the source, and it uses refresh_interval=-1 and an async translog.
        """

        def load_index(index_name: str) -> None:
            self.destination.request_json(
                "PUT",
                f"/{index_name}",
                self.dataset.build_index_body(
                    refresh_interval=-1, translog={"durability": "async"}
                ),
            )
            send_bulk_request = partial(
                self.destination.request_bytes, "POST", f"/{index_name}/_bulk?filter_path=errors"
            )
            with ThreadPoolExecutor(3) as executor:
                list(executor.map(send_bulk_request, self.bulk_bodies))
            self.destination.request_json("POST", f"/{index_name}/_flush")
            self.destination.request_json("POST", f"/{index_name}/_refresh")

        self.for_each_index(load_index)

    def measure_duration(self, copy_indices: Callable[[], None]) -> float:
        self.destination.request_json("DELETE", "/bench-*")
        os.sync()
        start_time = time.monotonic()
        copy_indices()
        elapsed_seconds = time.monotonic() - start_time
        document_count = self.destination.count_documents("bench-*")
        expected_count = self.dataset.index_count * self.dataset.documents_per_index
        if document_count != expected_count:
            sys.exit(f"{copy_indices} copied {document_count} documents, expected {expected_count}")
        return elapsed_seconds

    def build_copy_methods(self, scripts_directory: Path) -> dict[str, Callable[[], None]]:
        self.bulk_bodies  # Populates the cached property before any measurement starts.
        return {
            "shunt": self.copy_with_shunt,
            "_reindex": self.copy_with_remote_reindex,
            "elasticdump": self.copy_with_elasticdump,
            "lower bound": self.send_prebuilt_bulk_requests,
            "mutator": partial(
                self.copy_with_shunt, "--mutators", scripts_directory / "mutators/add-day.js"
            ),
        }


def compare_with_baselines(
    benchmark: ReindexBenchmark, scripts_directory: Path
) -> Iterator[Measurement]:
    copy_methods = benchmark.build_copy_methods(scripts_directory)
    for method_name in benchmark.dataset.warmup_methods:
        benchmark.measure_duration(copy_methods[method_name])
    samples = [
        {name: benchmark.measure_duration(method) for name, method in copy_methods.items()}
        for _ in range(benchmark.dataset.repetition_count)
    ]
    median_seconds = {
        name: statistics.median(sample[name] for sample in samples) for name in copy_methods
    }
    default_result, mutator_result = benchmark.run_results[-2:]
    faster_baseline, slower_baseline = sorted(
        ["_reindex", "elasticdump"], key=lambda name: median_seconds[name]
    )
    workload = f"reindex: {benchmark.dataset.title}"
    yield compare_durations(
        workload,
        median_seconds["shunt"],
        faster_baseline,
        median_seconds[faster_baseline],
        2,
        f"{default_result.resource_summary}."
        f" {slower_baseline} {format_duration(median_seconds[slower_baseline])},"
        f" lower bound {format_duration(median_seconds['lower bound'])}",
    )
    yield compare_durations(
        f"{workload}, with a mutator",
        median_seconds["mutator"],
        "shunt without a mutator",
        median_seconds["shunt"],
        0.8,
        mutator_result.resource_summary,
    )


def run_suite(suite_directory: Path, case_names: list[str]) -> Iterator[Measurement]:
    scripts_directory = copy_example_scripts(suite_directory / "scripts")
    source = OpenSearch(suite_directory / "source", OLD_VERSION, fast_startup=False)
    destination = OpenSearch(
        suite_directory / "dest",
        NEW_VERSION,
        fast_startup=False,
        extra_settings=f"reindex.remote.allowlist: 127.0.0.1:{source.port}\n",
    )
    with run_servers(source, destination):
        warmup_benchmark = ReindexBenchmark(source, destination, suite_directory, CASES["logs"])
        warmup_benchmark.load_source()
        for method_name in 2 * ["shunt", "_reindex", "lower bound"]:
            warmup_benchmark.measure_duration(
                warmup_benchmark.build_copy_methods(scripts_directory)[method_name]
            )
        for case_name in case_names:
            benchmark = ReindexBenchmark(source, destination, suite_directory, CASES[case_name])
            benchmark.load_source()
            yield from compare_with_baselines(benchmark, scripts_directory)
