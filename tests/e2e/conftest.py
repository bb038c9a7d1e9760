import pytest

from driver import ShuntCli
from lab.browser import Browser
from lab.process import run_servers
from lab.redis import Redis


@pytest.fixture
def shunt(tmp_path_factory):
    shunt_cli = ShuntCli(tmp_path_factory.mktemp("shunt"))
    yield shunt_cli
    for shunt_process in shunt_cli.processes:
        shunt_process.kill()


@pytest.fixture
def redis(tmp_path):
    server = Redis(tmp_path / "redis", password="s3cret-of-redis")
    with run_servers(server):
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def journal_flags(request, tmp_path):
    """The --journal flag and its value, parametrized by journal backend."""
    backend = request.param
    return (
        "--journal",
        request.getfixturevalue(backend).url if backend == "redis" else tmp_path / "j.db",
    )


@pytest.fixture
def browser(tmp_path):
    with Browser(tmp_path / "browser") as browser_instance:
        yield browser_instance
