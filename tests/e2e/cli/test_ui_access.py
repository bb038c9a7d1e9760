"""Authorization and request validation in `shunt ui`."""

import json
import socket
import sqlite3

import pytest

from lab.browser import CROSS_ORIGIN_HOST
from lab.process import wait_until
from legacy_journal import write_sqlite_journal

MARKUP = '<img src=x onerror="document.title=1"></td><script>document.title=1</script>\\ & ü'


@pytest.fixture
def ui(shunt):
    write_sqlite_journal(shunt.journal_path)
    return shunt.start_ui()


def test_mutating_request_requires_token(shunt, ui):
    for headers in [
        {},
        {"Authorization": "Bearer "},
        {"Authorization": f"Bearer {ui.token[:-1]}"},
        {"Authorization": f"Bearer {ui.token}0"},
        {"Cookie": f"token={ui.token}"},
    ]:
        assert ui.send_request("POST", "/api/jobs/1/set?workers=9", **headers).status == 401
    ui.call_api("GET", "/jobs/1/set?workers=9", 405)
    assert shunt.get_job()["workers"] == 1
    assert (
        ui.call_api("POST", "/jobs/1/set?workers=9")["workers"] == shunt.get_job()["workers"] == 9
    )
    assert len(ui.token) >= 32 and ui.token != shunt.start_ui().token
    assert (
        ui.token not in ui.send_request("GET", "/").text + ui.send_request("GET", "/api/jobs").text
    )


@pytest.mark.parametrize("path", ["/api/jobs", "/api/jobs/1", "/metrics"])
def test_unauthenticated_read_requires_loopback_host_and_same_origin(ui, path):
    for host in "localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9":
        assert ui.send_request("GET", path, Host=host).status == 200
    for host in (
        CROSS_ORIGIN_HOST,
        f"localhost.{CROSS_ORIGIN_HOST}",
        f"127.0.0.1.{CROSS_ORIGIN_HOST}:9",
        "",
    ):
        assert ui.send_request("GET", path, Host=host).status == 401
    for headers in [
        {"Origin": f"http://{CROSS_ORIGIN_HOST}"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]:
        assert ui.send_request("GET", path, **headers).status == 403
    response = ui.send_request(
        "GET", path, Host=CROSS_ORIGIN_HOST, Authorization=f"Bearer {ui.token}"
    )
    assert response.status == 200 and "Access-Control-Allow-Origin" not in response.headers


def test_token_file_is_trimmed_and_token_is_not_printed(shunt, tmp_path):
    write_sqlite_journal(shunt.journal_path)
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfa-long-enough-token \r\n")
    ui = shunt.start_ui("--token-file", tmp_path / "token")
    assert "long-enough" not in ui.shunt_process.stdout + ui.shunt_process.stderr
    ui.token = "a-long-enough-token"
    ui.call_api("POST", "/jobs/1/set?rate=0")
    (tmp_path / "token").write_text("short")
    assert (
        "16 or more" in shunt("ui", "--token-file", tmp_path / "token", expected_exit_code=2).stderr
    )


def test_invalid_requests_return_errors_without_side_effects(shunt, ui):
    for path, expected_status, expected_message in [
        ("/jobs/1/set", 400, "requires at least one"),
        ("/jobs/1/set?workers=0&rate=1", 400, "1 to 256"),
        ("/jobs/1/set?speed=1", 400, "unknown job limit 'speed'"),
        ("/jobs/1/set?rate=%FF", 400, "not a valid size"),
        ("/jobs/1/pause", 409, "not running"),
        ("/jobs/1/resume", 409, "shunt jobs resume 1"),
        ("/jobs/2/pause", 404, "no job 2"),
        ("/jobs/x/pause", 404, "not an integer"),
        ("/jobs/1/abort", 404, "no endpoint matches"),
    ]:
        assert expected_message in ui.call_api("POST", path, expected_status)["error"]
    assert ui.send_request("GET", "/api/jobs", Padding="x" * 20_000).status == 431
    assert shunt.get_job()["rate"] == 5


def test_request_body_is_not_parsed_as_second_request(shunt, ui):
    embedded_request = (
        f"POST /api/jobs/1/set?workers=9 HTTP/1.1\r\nAuthorization: Bearer {ui.token}\r\n\r\n"
    )
    headers = f"POST / HTTP/1.1\r\nContent-Length: {len(embedded_request)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", ui.port)) as client:
        client.sendall((headers + embedded_request).encode())
        assert client.makefile().read().count("HTTP/1.1 ") == 1
    assert shunt.get_job()["workers"] == 1


def test_unusable_listen_address_is_rejected_and_sigint_stops_server(shunt, ui):
    assert "in use" in shunt("ui", "--listen", f"127.0.0.1:{ui.port}", expected_exit_code=2).stderr
    assert "HOST:PORT" in shunt("ui", "--listen", "8470", expected_exit_code=2).stderr
    ui.shunt_process.interrupt()
    ui.shunt_process.assert_exit_code(0)


def test_api_returns_503_during_redis_outage_and_recovers(shunt, redis):
    ui = shunt.start_ui("--journal", redis.url)
    assert ui.call_api("GET", "/jobs") == {
        "journal": f"redis://@127.0.0.1:{redis.port}",
        "jobs": [],
    }
    redis.kill()
    assert "did not respond" in ui.call_api("GET", "/jobs", 503)["error"]
    redis.start()
    assert ui.call_api("GET", "/jobs")["jobs"] == []


def test_page_escapes_markup_and_requires_token_on_other_hosts(shunt, ui, browser):
    shards = [{"table": MARKUP, "shard": MARKUP, "before": 1, "now": 2, "planned": 3}]
    with sqlite3.connect(shunt.journal_path) as journal:
        journal.execute(
            "UPDATE jobs SET kind = ?1, measure = ?1, status = ?1,"
            " subject = CAST(?1 || x'0aff' AS TEXT)",
            [MARKUP],
        )
        journal.execute("UPDATE units SET label = ?1, step = ?1, error = ?1", [MARKUP])
        journal.executemany(
            "INSERT INTO posts VALUES (1, ?, ?)",
            [
                ("shards", json.dumps(shards)),
                ("notes", json.dumps([{"time": 0, "text": MARKUP}])),
                ("history", "[[0, 0], [1000, 5]]"),
            ],
        )
    labels = "1", MARKUP, MARKUP, "failed", MARKUP + "\n\ufffd"
    assert ui.get_metrics()[("shunt_job_info", *labels)] == 1

    browser.open_url(ui.url)
    for element_id in "jobs kind subject status details throughput shards units log".split():
        browser.wait_for_text("#" + element_id, MARKUP)
    assert (
        browser.execute_script("return document.querySelectorAll('img, body script').length") == 0
    )
    assert browser.driver.title == "shunt" and browser.get_console_errors() == []
    assert not browser.find_element("#apply-limits").is_enabled()

    browser.open_url(f"http://{CROSS_ORIGIN_HOST}:{ui.port}/")
    browser.wait_for_text("#poll-error", "Enter the token")
    assert browser.get_text("#jobs") == ""
    browser.find_element("#token").send_keys(ui.token + "\n")
    browser.wait_for_text("#jobs", MARKUP)
    wait_until(browser.find_element("#apply-limits").is_enabled, "the job controls to be enabled")
