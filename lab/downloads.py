"""Downloads servers and datasets to the user's cache directory, with no system-wide install."""

import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "shunt-lab"


def ensure_cached(cache_key: str, populate: Callable[[Path], None]) -> Path:
    """Returns the cache directory for `cache_key`. On a miss, `populate` creates it atomically."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    directory = CACHE_DIRECTORY / cache_key
    with open(CACHE_DIRECTORY / f"{cache_key}.lock", "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not directory.exists():
            print(f"lab: fetching {cache_key}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temp_directory:
                staging_directory = Path(temp_directory) / cache_key
                staging_directory.mkdir()
                populate(staging_directory)
                staging_directory.rename(directory)
    return directory


def fetch_npm_file(cache_key: str, package: str, member_path: str) -> Path:
    def populate(staging_directory: Path) -> None:
        subprocess.run(
            ["npm", "pack", "--silent", package],
            cwd=staging_directory,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        archive_path = next(staging_directory.glob("*.tgz"))
        subprocess.run(
            ["tar", "xzf", archive_path, "--strip-components=1", f"package/{member_path}"],
            cwd=staging_directory,
            check=True,
        )
        archive_path.unlink()

    return ensure_cached(cache_key, populate) / member_path


def fetch_debian_packages(cache_key: str, *packages: str) -> Path:
    """Extracts `packages` to the cache, because installing them would start system services."""

    def populate(staging_directory: Path) -> None:
        subprocess.run(["apt-get", "download", "-qq", *packages], cwd=staging_directory, check=True)
        for archive_path in staging_directory.glob("*.deb"):
            subprocess.run(["dpkg", "-x", archive_path, staging_directory], check=True)
            archive_path.unlink()

    return ensure_cached(cache_key, populate)


def fetch_chdb_library() -> Path:
    """Returns the path of libchdb.so, the chDB project's build of ClickHouse 26.7."""
    return fetch_npm_file("chdb-26.7.3", "@chdb/lib-linux-x64-gnu@26.7.3-stable.1", "libchdb.so")


def fetch_flights_dataset() -> Path:
    """Returns a Parquet file of 3 million US flights.

    Source: the Bureau of Transportation Statistics, via vega-datasets.
    """
    return fetch_npm_file("vega-datasets-3.3.1", "vega-datasets@3.3.1", "data/flights-3m.parquet")


def fetch_legacy_clickhouse() -> Path:
    """Returns the root directory of the extracted Debian packages of ClickHouse 18.16."""
    return fetch_debian_packages("clickhouse-18.16", "clickhouse-server", "clickhouse-common")


def fetch_sshd() -> Path:
    return fetch_debian_packages("openssh-server", "openssh-server") / "usr/sbin/sshd"
