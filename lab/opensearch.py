"""A single-node OpenSearch cluster that listens on loopback."""

import contextlib
import http.client
import json
import os
import shutil
import subprocess
import urllib.request
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lab.downloads import ensure_cached
from lab.process import Server, allocate_port

OLD_VERSION, NEW_VERSION = "2.19.1", "3.5.0"
ARCHIVE_URL_TEMPLATE = (
    "https://artifacts.opensearch.org/releases/core/opensearch/{0}/"
    "opensearch-min-{0}-linux-x64.tar.gz"
)


def fetch_distribution(version: str) -> Path:
    """Downloads OpenSearch `version` and returns its home directory, with the JDK in jdk/."""

    def populate(staging_directory: Path) -> None:
        home_directory = staging_directory / "home"
        if conda_executable := next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None):
            subprocess.run(
                [
                    conda_executable,
                    "create",
                    "-qy",
                    "-p",
                    staging_directory / "env",
                    "--override-channels",
                    "-c",
                    "conda-forge",
                    f"opensearch={version}",
                ],
                check=True,
                stdout=subprocess.DEVNULL,
            )
            (staging_directory / "env/libexec/opensearch").rename(home_directory)
            (home_directory / "jdk").symlink_to("../env/lib/jvm")
            (home_directory / "plugins").mkdir()
        else:
            archive_path, _ = urllib.request.urlretrieve(
                ARCHIVE_URL_TEMPLATE.format(version), staging_directory / "archive.tgz"
            )
            subprocess.run(["tar", "xzf", archive_path, "-C", staging_directory], check=True)
            (staging_directory / f"opensearch-{version}").rename(home_directory)

    return ensure_cached(f"opensearch-{version}", populate) / "home"


class ApiError(Exception):
    pass


class OpenSearch(Server):
    """An OpenSearch node. `fast_startup` limits JIT compilation, so benchmarks disable it."""

    def __init__(
        self, directory: Path, version: str, fast_startup: bool = True, extra_settings: str = ""
    ) -> None:
        super().__init__(directory)
        self.version = version
        self.url = f"http://127.0.0.1:{self.port}"
        self._home_directory = fetch_distribution(version)
        config_directory = directory / "config"
        shutil.copytree(self._home_directory / "config", config_directory)
        (directory / "logs").mkdir()
        (config_directory / "opensearch.yml").write_text(
            f"path.data: {directory}/data\npath.logs: {directory}/logs\nnetwork.host: 127.0.0.1\n"
            f"http.port: {self.port}\ntransport.port: {allocate_port()}\n"
            "discovery.type: single-node\nnode.attr.rack: one\n"
            f"cluster.routing.allocation.disk.threshold_enabled: false\n{extra_settings}"
        )
        default_jvm_options = (config_directory / "jvm.options").read_text().splitlines()
        jvm_options = [
            line
            for line in default_jvm_options
            if "logs/" not in line and not line.startswith("-Xm")
        ]
        jvm_options += ["-Xms2g", "-Xmx2g"] + ["-XX:TieredStopAtLevel=1"] * fast_startup
        (config_directory / "jvm.options").write_text("\n".join(jvm_options) + "\n")

    def build_command(self) -> Sequence[str | Path]:
        # OpenSearch rejects UID 0. A user namespace maps root to UID 1000 and keeps file access.
        unshare_prefix = ["unshare", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)
        return [*unshare_prefix, self._home_directory / "bin/opensearch"]

    def build_environment(self) -> Mapping[str, str]:
        # OpenSearch 2.19 is incompatible with conda-forge's Java 25, so it uses the system JDK.
        system_java_home = Path(shutil.which("java") or "java").resolve().parents[1]
        return {
            "OPENSEARCH_JAVA_HOME": str(
                system_java_home if self.version == OLD_VERSION else self._home_directory / "jdk"
            ),
            "OPENSEARCH_PATH_CONF": str(self.directory / "config"),
            "OPENSEARCH_TMPDIR": str(self.directory),
        }

    def is_ready(self) -> bool:
        try:
            return bool(self.request_json("GET", "/_cluster/health?timeout=1s")["status"] != "red")
        except (OSError, ApiError):
            return False

    def request_bytes(
        self, method: str, path: str, body: bytes | None = None, allow_not_found: bool = False
    ) -> bytes:
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, 300)
        ) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            response_body = response.read()
        if response.status >= 300 and not (allow_not_found and response.status == 404):
            raise ApiError(f"{method} {path}: {response.status} {response_body[:2000]!r}")
        return response_body

    def request_json(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(
            self.request_bytes(method, path, None if body is None else json.dumps(body).encode())
        )

    def load_documents(
        self, index: str, documents: Iterable[tuple[Mapping[str, str], str]]
    ) -> None:
        """Bulk-indexes `documents`, each a pair of action metadata and source JSON text."""
        bulk_lines: list[str] = []
        batch_size = 0

        def flush_batch() -> None:
            response_body = self.request_bytes(
                "POST", f"/{index}/_bulk?filter_path=items.*.error", "".join(bulk_lines).encode()
            )
            if response_body != b"{}":
                raise ApiError(response_body[:2000])
            bulk_lines.clear()

        for action, source in documents:
            bulk_lines.append(f'{json.dumps({"create": action})}\n{source}\n')
            batch_size += len(source)
            if batch_size > 2_000_000:
                flush_batch()
                batch_size = 0
        if bulk_lines:
            flush_batch()
        self.request_json("POST", f"/{index}/_refresh")

    def scroll_documents(self, index: str) -> Iterator[Any]:
        """Yields every hit in `index`. Numbers are parsed as literals: 1.0 becomes ("1.0",)."""

        def post_json(path: str, body: object) -> Any:
            return json.loads(
                self.request_bytes("POST", path, json.dumps(body).encode()),
                parse_float=lambda number_literal: (number_literal,),
                parse_int=lambda number_literal: (number_literal,),
            )

        index_settings = self.request_json(
            "GET", f"/{index}/_settings/index.max_result_window"
        ).values()
        page_size = min(
            [
                5000,
                *(int(entry["settings"]["index"]["max_result_window"]) for entry in index_settings),
            ]
        )
        page = post_json(f"/{index}/_search?scroll=5m", {"size": page_size, "sort": ["_doc"]})
        while page["hits"]["hits"]:
            yield from page["hits"]["hits"]
            page = post_json("/_search/scroll", {"scroll": "5m", "scroll_id": page["_scroll_id"]})
        self.request_json("DELETE", "/_search/scroll", {"scroll_id": page["_scroll_id"]})

    def count_documents(self, index: str) -> int:
        return int(self.request_json("GET", f"/{index}/_count")["count"])
