"""An OpenSSH server that authenticates the current user with a temporary key pair."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from lab import downloads
from lab.process import Server


class Sshd(Server):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        for key_name in "host", "user":
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key_name],
                check=True,
            )

    def build_command(self) -> Sequence[str | Path]:
        unshare_prefix: list[str] = []
        if os.getuid() == 0:
            # When run as root, sshd requires the sshd account and /run/sshd, which only the package
            # installation creates. A mount namespace provides both without modifying the host.
            (self.directory / "passwd").write_text(
                Path("/etc/passwd").read_text() + "sshd:x:65533:65534::/run/sshd:/bin/false\n"
            )
            unshare_prefix = [
                "unshare",
                "--mount",
                "sh",
                "-ec",
                "mount --bind passwd /etc/passwd;"
                ' mount -t tmpfs none /run; mkdir /run/sshd; exec "$@"',
                "sh",
            ]
        return [
            *unshare_prefix,
            downloads.fetch_sshd(),
            "-D",
            "-e",
            "-f",
            "/dev/null",
            f"-oListenAddress=127.0.0.1:{self.port}",
            f"-oHostKey={self.directory}/host",
            f"-oAuthorizedKeysFile={self.directory}/user.pub",
            "-oStrictModes=no",
            "-oPidFile=none",
            "-oMaxStartups=100",
        ]

    def build_shell_template(self) -> str:
        """Returns the ssh command template to pass as shunt's --shell flag."""
        return (
            shlex.join(
                [
                    "ssh",
                    "-F",
                    "/dev/null",
                    "-p",
                    str(self.port),
                    "-i",
                    str(self.directory / "user"),
                    "-oBatchMode=yes",
                    "-oStrictHostKeyChecking=accept-new",
                    f"-oUserKnownHostsFile={self.directory}/known",
                ]
            )
            + " {host}"
        )
