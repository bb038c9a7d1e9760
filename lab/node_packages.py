"""Installs the npm packages that the tests and benchmarks use."""

import shutil
import subprocess
from pathlib import Path

from lab.downloads import ensure_cached

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples/reindex"


def _install_packages(cache_key: str, *packages: str) -> Path:
    def populate(staging_directory: Path) -> None:
        subprocess.run(
            [
                "npm",
                "install",
                "--silent",
                "--ignore-scripts",
                "--prefix",
                staging_directory,
                *packages,
            ],
            check=True,
            stdout=subprocess.DEVNULL,
        )

    return ensure_cached(cache_key, populate) / "node_modules"


def install_elasticdump() -> Path:
    return _install_packages("elasticdump", "elasticdump@6") / "elasticdump/bin/elasticdump"


def install_mysql2() -> Path:
    return _install_packages("mysql2", "mysql2@3")


def copy_example_scripts(directory: Path) -> Path:
    """Copies the example scripts to `directory` and symlinks their npm dependencies there."""
    shutil.copytree(
        EXAMPLES_DIRECTORY,
        directory,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("node_modules"),
    )
    (directory / "node_modules").symlink_to(
        _install_packages("script-packages", "moment@2.30.1", "lodash@4.17.21")
    )
    return directory
