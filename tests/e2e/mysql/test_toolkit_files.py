"""Compatibility with tidb-toolkit's configuration files, flags, savepoints and log lines."""

import pytest

pytestmark = pytest.mark.xdist_group("mysql")

CONFIG_TEMPLATE = """\
[basic]
host = "127.0.0.1"
port = {db.port}
user = "root"
password = ""
db = "{db.name}"
table ="t"
batch_size = 10  # rows
max_workers = 3

[flashback]
until_time = "{until}"
override = {override}

[dml]
sql = "{sql};"
{dml}

[dml.by_id]
{by_id}

[dml.by_time]
split_column = "{column}"
split_column_precision = 0
split_interval = 600
{by_time}

[dml.chunk_update]
"""


@pytest.fixture
def write_config(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_config_file(sql="delete from t where id % 2 = 0", **overrides):
        empty_fields = dict.fromkeys(["dml", "by_id", "by_time", "column"], "")
        fields = {**empty_fields, "until": "2020-01-01 00:00:00", "override": "false", **overrides}
        (tmp_path / "tidb.toml").write_text(CONFIG_TEMPLATE.format(db=db, sql=sql, **fields))
        return tmp_path / "tidb.toml"

    return write_config_file


def test_config_executes_only_with_execute_option_and_writes_toolkit_log_lines(
    db, shunt, write_config, tmp_path
):
    db.create_counter_table(200)
    write_config(dml="execute = false")
    assert "Nothing was changed" in shunt("dml", "-f", "tidb.toml", "-l", "t.log").stdout
    assert db.count_rows() == 200
    assert (
        "100 rows deleted, in 20 chunks"
        in shunt("dml", "-f", "tidb.toml", "-l", "t.log", "-e").stdout
    )
    assert shunt.get_job()["workers"] == 3
    log_text = (tmp_path / "t.log").read_text()
    assert (
        log_text.count("Finished") > 10
        and "write savepoint 200, complete percent: 100.00%" in log_text
    )
    write_config("delete from t where id < 100", dml="execute = true")
    shunt("dml", "-f", "tidb.toml")
    assert db.count_rows() == 50


@pytest.mark.parametrize(
    "overrides, first_id, last_id",
    [
        ({"by_id": "start_rowid = 11\nend_rowid = 20"}, 11, 20),
        ({"by_id": "start_rowid = 0\nend_rowid = 0"}, 1, 100),
        (
            {
                "column": "at",
                "by_time": 'start_time = "2024-01-01 00:30:00"\nend_time = 2024-01-01 01:00:00',
            },
            30,
            60,
        ),
        ({"column": "at"}, 1, 100),
    ],
)
def test_bounds_are_read_from_nonempty_config_section(
    db, shunt, write_config, overrides, first_id, last_id
):
    db.create_counter_table(100)
    shunt("dml", "-f", write_config("update t set n = n + 1", **overrides), "-e")
    assert db.execute_sql("SELECT MIN(id), MAX(id), SUM(n) FROM t WHERE n") == [
        (first_id, last_id, last_id - first_id + 1)
    ]


def test_config_with_bom_and_crlf_is_parsed(db, shunt, write_config):
    db.create_counter_table(100)
    config_path = write_config(by_id="End_Rowid = '20'")
    config_path.write_bytes(b"\xef\xbb\xbf" + config_path.read_bytes().replace(b"\n", b"\r\n"))
    shunt("dml", "-f", config_path, "-e")
    assert db.count_rows() == 90


@pytest.mark.parametrize(
    "overrides, expected_error",
    [
        ({"by_id": "end_rowd = 20"}, "line 20: dml.by_id.end_rowd is not a tidb-toolkit setting"),
        ({"by_id": "end_rowid = 20", "column": "at"}, "select the chunking method with --by"),
        (
            {"column": "at", "by_time": 'end_time = "01/02/2024"'},
            "end_time: '01/02/2024' is not a valid timestamp",
        ),
        ({"sql": "delete from other"}, "the statement operates on table"),
        ({"dml": "execute = maybe"}, "line 17: invalid TOML"),
    ],
)
def test_invalid_or_ambiguous_config_is_rejected(
    db, shunt, write_config, overrides, expected_error
):
    db.create_counter_table(10)
    db.create_counter_table(10, "other")
    assert (
        expected_error
        in shunt("dml", "-f", write_config(**overrides), "-e", expected_exit_code=2).stderr
    )
    assert db.count_rows() == db.count_rows("other") == 10


def test_savepoint_sets_inclusive_lower_bound_for_one_job_only(db, shunt, write_config, tmp_path):
    db.create_counter_table(100)
    (tmp_path / f"127.0.0.1_{db.port}.savepoint").write_text("41")
    assert "savepoint, 41" in shunt("dml", "-f", write_config("delete from t")).stdout
    shunt("dml", "-f", "tidb.toml", "-e")
    assert db.execute_sql("SELECT MAX(id), COUNT(*) FROM t") == [(40, 40)]
    assert "nothing to do" in shunt("dml", "-f", "tidb.toml", "-e").stdout
    shunt("dml", "-f", write_config("update t set n = 7"), "-e")
    assert db.count_by_value() == {7: 40}


def test_savepoint_is_rejected_for_non_idempotent_statement(db, shunt, write_config, tmp_path):
    db.create_counter_table(100)
    (tmp_path / "custom.savepoint").write_text("41\r\n")
    write_config("update t set n = n + 1", dml='savepoint = "custom.savepoint"')
    assert (
        "beyond its savepoint 41"
        in shunt("dml", "-f", "tidb.toml", "-e", expected_exit_code=2).stderr
    )
    shunt("dml", "-f", "tidb.toml", "-e", "--from-id", 51)
    assert db.count_by_value() == {0: 50, 1: 50}


def test_resume_is_rejected_when_config_was_modified(db, shunt, write_config):
    db.create_counter_table(1000)
    shunt_process = shunt.start(
        "dml", "-f", write_config("update t set n = 1"), "-e", "--rate", 100
    )
    db.wait_for_progress()
    shunt_process.kill()
    write_config("delete from t")
    assert "was edited" in shunt("jobs", "resume", 1, expected_exit_code=2).stderr
    assert db.count_rows() == 1000


def test_flashback_from_config_retains_original_table(db, shunt, write_config):
    db.create_counter_table(100, table_options="WITH SYSTEM VERSIONING")
    write_config(
        until=db.execute_sql.query_scalar("SELECT NOW(6)"), override="true", dml="execute = true"
    )
    db.execute_sql("DELETE FROM t WHERE id > 10")
    shunt("tidb", "flashback", "-f", "tidb.toml")
    assert db.list_tables() == {"t"}
    backup_table = shunt(
        "tidb", "flashback", "-f", "tidb.toml", "-l", "t.log", "-e", "--json"
    ).json["original"]
    assert db.count_rows() == 100 and db.count_rows(backup_table) == 10
