"""Runs the shunt binary as a subprocess and provides a client for its web UI."""

import http.client
import json
import os
import signal
import subprocess
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from lab.demo import SHUNT_BINARY
from lab.process import wait_until


class ShuntProcess:
    def __init__(self, arguments, environment, directory):
        self.directory = directory
        self._stdout_path = directory / "out"
        self._stderr_path = directory / "err"
        directory.mkdir()
        with (
            open(self._stdout_path, "w") as stdout_file,
            open(self._stderr_path, "w") as stderr_file,
        ):
            self.process = subprocess.Popen(
                [SHUNT_BINARY, *map(str, arguments)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout_file,
                stderr=stderr_file,
            )

    @property
    def stdout(self):
        return self._stdout_path.read_text()

    @property
    def stderr(self):
        return self._stderr_path.read_text()

    @property
    def json(self):
        return json.loads(self.stdout)

    def assert_exit_code(self, expected_exit_code):
        assert self.process.wait(timeout=150) == expected_exit_code, self.stdout + self.stderr
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)


class UiClient:
    def __init__(self, shunt_process):
        self.shunt_process = shunt_process
        self.url = shunt_process.json["url"]
        self.token = shunt_process.json.get("token")
        self.port = urlsplit(self.url).port

    def send_request(self, method, path, **headers):
        """Returns the HTTP response, with the decoded body in its `text` attribute."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def call_api(self, method, path, expected_status=200):
        response = self.send_request(method, "/api" + path, Authorization=f"Bearer {self.token}")
        assert response.status == expected_status, response.text
        return json.loads(response.text)

    def get_metrics(self):
        """Parses /metrics into {(metric name, *label values sorted by label name): value}."""
        metric_families = text_string_to_metric_families(self.send_request("GET", "/metrics").text)
        return {
            (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
            for family in metric_families
            for sample in family.samples
        }


class ShuntCli:
    def __init__(self, directory):
        self.directory = directory
        self.journal_path = directory / "shunt/journal.db"
        self.environment = {
            "XDG_STATE_HOME": str(directory),
            "SHUNT_JOURNAL": "",
            "REDIS_HOST": "",
            "REDIS_PORT": "",
        }
        self.processes = []

    def start(self, *arguments, **environment):
        environment = {**os.environ, **self.environment, **environment}
        self.processes.append(
            ShuntProcess(arguments, environment, self.directory / f"run{len(self.processes)}")
        )
        return self.processes[-1]

    def __call__(self, *arguments, expected_exit_code=0, **environment):
        return self.start(*arguments, **environment).assert_exit_code(expected_exit_code)

    def get_job(self, job_id=1):
        """Returns the JSON output of `jobs show`, or {} if the journal has no job `job_id` yet."""
        shunt_process = self.start("jobs", "show", job_id, "--json")
        return shunt_process.json if shunt_process.process.wait(120) == 0 else {}

    def start_ui(self, *flags, **environment):
        """Starts `shunt ui`, on an ephemeral port unless `flags` contains --listen."""
        listen_flags = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
        shunt_process = self.start("ui", "--json", *listen_flags, *flags, **environment)
        wait_until(
            lambda: shunt_process.stdout.endswith("\n") or shunt_process.process.poll() is not None,
            "shunt ui to print its URL",
        )
        return UiClient(shunt_process)

    def delete_journal(self):
        for path in self.journal_path.parent.iterdir():
            path.unlink()
