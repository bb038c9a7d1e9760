"""Runs SQL statements through the Node.js mysql2 driver."""

import json
import os
import subprocess
from pathlib import Path

from lab.node_packages import install_mysql2
from lab.shards import PASSWORD, USER


def execute_steps(connection_options, steps):
    """Prepares and executes each {sql, values} step. Steps with `text` use the text protocol."""
    request = {
        "connection": {
            "host": "127.0.0.1",
            "user": USER,
            "password": PASSWORD,
            **connection_options,
        },
        "steps": steps,
    }
    result = subprocess.run(
        ["node", Path(__file__).with_name("mysql2_client.js")],
        check=True,
        input=json.dumps(request),
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "NODE_PATH": str(install_mysql2())},
        timeout=200,
    )
    return json.loads(result.stdout)
