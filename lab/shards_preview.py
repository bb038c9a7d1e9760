"""Runs examples/shards on temporary servers, then opens a SQL shell if stdin is a TTY."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from lab.mysql import MariaDb
from lab.shards import PASSWORD, USER, Router, create_database

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples/shards"


def main() -> None:
    os.environ.update(SHUNT_PASSWORD=PASSWORD, MYSQL_PWD=PASSWORD)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        map_text = (EXAMPLE_DIRECTORY / "sharding.conf").read_text()
        for shard_index in range(3):
            server = stack.enter_context(MariaDb(directory / f"shard{shard_index}"))
            create_database(server, "shop")
            map_text = map_text.replace(f":{3310 + shard_index}/", f":{server.port}/")
        (directory / "sharding.conf").write_text(map_text)
        router = stack.enter_context(Router(directory / "router", directory / "sharding.conf"))

        client_command = [
            "mariadb",
            "--no-defaults",
            "-h127.0.0.1",
            f"-P{router.port}",
            f"-u{USER}",
            "shop",
        ]
        subprocess.run(
            [*client_command, "--table", "--verbose"],
            check=True,
            text=True,
            input=(EXAMPLE_DIRECTORY / "tour.sql").read_text(),
        )
        if sys.stdin.isatty():
            print(
                f"\nShard map: {directory}/sharding.conf."
                " Exiting this shell stops the servers and deletes their data.\n"
            )
            subprocess.run(client_command)


if __name__ == "__main__":
    main()
