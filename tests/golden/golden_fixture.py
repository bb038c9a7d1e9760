"""Loads the state that the fe6aabb binary left in journals and on servers. See README.md."""

import contextlib
import re
import sqlite3
from pathlib import Path

FIXTURES_DIRECTORY = Path(__file__).with_name("fixtures")
JOB_ID = 1  # Every fixture's journal has this one job.
# The commands go through Lua because they contain NUL bytes, which redis-cli arguments cannot.
REDIS_LOAD_SCRIPT = """
for _, command in ipairs(cjson.decode(ARGV[1])) do redis.call(unpack(command)) end
return 'loaded'
"""


class GoldenFixture:
    """One directory of fixtures/. `placeholders` maps each {{name}} in its files to a value."""

    def __init__(self, fixture_name, shunt, **placeholders):
        self.directory = FIXTURES_DIRECTORY / fixture_name
        self.shunt = shunt
        self.placeholders = {"directory": shunt.directory, **placeholders}

    def substitute_placeholders(self, text):
        return re.sub(r"\{\{(\w+)\}\}", lambda match: str(self.placeholders[match[1]]), text)

    def read_template(self, file_name):
        return (self.directory / file_name).read_text(encoding="utf-8")

    def read_file(self, file_name):
        return self.substitute_placeholders(self.read_template(file_name))

    def read_server_scripts(self):
        """Yields (server index, statements) from servers.sql, with placeholders unsubstituted."""
        sections = re.split(r"^-- server (\d+)\n\n", self.read_template("servers.sql"), flags=re.M)
        for server_index, script in zip(sections[1::2], sections[2::2]):
            yield int(server_index), script.rstrip(";\n").split(";\n\n")

    def load_mysql_servers(self, servers, database):
        for server_index, statements in self.read_server_scripts():
            with servers[server_index].connect(database) as client:
                client(*map(self.substitute_placeholders, statements))

    def load_journal(self, request):
        """Loads the SQLite or Redis journal, and makes it the default journal of `shunt`."""
        if (self.directory / "journal.sql").exists():
            self.shunt.journal_path.parent.mkdir()
            with contextlib.closing(sqlite3.connect(self.shunt.journal_path)) as connection:
                connection.executescript(self.read_file("journal.sql"))
            return
        redis = request.getfixturevalue("redis")
        self.placeholders["redis"] = format_address(redis.port)
        commands = self.read_file("journal.json")
        assert redis.run_command("EVAL", REDIS_LOAD_SCRIPT, "0", commands) == "loaded"
        self.shunt.environment["SHUNT_JOURNAL"] = redis.url

    def resume_job(self, **environment):
        """Runs the stored command to completion, and returns its JSON result."""
        result = self.shunt("jobs", "resume", JOB_ID, "--json", **environment).json
        assert (result["job"], result["state"]) == (JOB_ID, "done")
        # A changed job key would add a second job and leave the stored one unfinished.
        assert [(job["job"], job["state"]) for job in self.list_jobs()] == [(JOB_ID, "done")]
        return result

    def list_jobs(self):
        return self.shunt("jobs", "list", "--json").json["jobs"]


def format_address(port):
    return f"127.0.0.1:{port}"


def assert_has_fields(actual, **expected_fields):
    assert {key: actual[key] for key in expected_fields} == expected_fields
