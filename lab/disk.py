"""A size-limited file system for injecting ENOSPC errors."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

SIZE_OPTION = "size=4g"


class TmpfsDisk:
    """Mounts a tmpfs on `directory`. Without mount privileges, `is_mounted` is False."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.is_mounted = self._run_mount("-t", "tmpfs", "-o", SIZE_OPTION, "tmpfs")

    def __enter__(self) -> "TmpfsDisk":
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_mounted:
            subprocess.run(["umount", "--lazy", self.directory], check=True)

    @contextlib.contextmanager
    def exhaust_space(self) -> Iterator[None]:
        # The remount fails if usage has grown beyond the requested size, so it is retried. The
        # minimum size is 1, because size=0 means unlimited.
        assert any(
            self._run_mount("-o", f"remount,size={shutil.disk_usage(self.directory).used or 1}")
            for _ in range(200)
        )
        try:
            yield
        finally:
            assert self._run_mount("-o", f"remount,{SIZE_OPTION}")

    def _run_mount(self, *arguments: str) -> bool:
        result = subprocess.run(["mount", *arguments, self.directory], capture_output=True)
        return result.returncode == 0
