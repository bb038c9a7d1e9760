"""Checks that the Debian package does not depend on the C++ runtime of the build machine."""

import re
import subprocess

from doc_commands import REPOSITORY_ROOT
from lab import downloads


def test_packaged_binary_runs_with_the_cxx_runtime_of_debian_12(tmp_path):
    subprocess.run(["cpack", "-B", tmp_path], cwd=REPOSITORY_ROOT / "build", check=True)
    [package] = tmp_path.glob("shunt_*.deb")
    subprocess.run(["dpkg-deb", "-x", package, tmp_path / "root"], check=True)
    binary = tmp_path / "root/usr/bin/shunt"
    runtime = downloads.fetch_debian_packages("cxx-runtime", "libstdc++6", "libgcc-s1")
    environment = {
        "LD_LIBRARY_PATH": f"{runtime}/usr/lib/x86_64-linux-gnu:{runtime}/lib/x86_64-linux-gnu",
        "LD_BIND_NOW": "1",
        "HOME": str(tmp_path),
    }

    libraries = subprocess.check_output(["/usr/bin/ldd", binary], env=environment, text=True)
    assert f"libstdc++.so.6 => {runtime}/" in libraries

    # The parsers are shared libraries, so their exceptions cross from Debian's runtime into
    # the runtime that is linked into the binary.
    (tmp_path / "invalid.conf").write_text("shards: [\n")
    (tmp_path / "invalid.toml").write_text("[basic]\nexecute = maybe\n")
    for arguments in ["shards", "check", "invalid.conf"], ["dml", "-f", "invalid.toml"]:
        result = subprocess.run(
            [binary, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 2, result.stderr
        assert re.search(rf"{arguments[-1]}(:|, line )\d", result.stderr), result.stderr
