"""A dump file, and unfinished `shards apply` and `shards restore` jobs, written by fe6aabb."""

import shutil

import pytest

from shards.cluster import expect_mysql_error
from shards.dumps import list_tables
from .golden_fixture import (
    FIXTURES_DIRECTORY,
    JOB_ID,
    GoldenFixture,
    assert_has_fields,
    format_address,
)

pytestmark = pytest.mark.xdist_group("golden-mysql")

ER_SIGNAL_EXCEPTION = 1644
USER_IDS_BY_SHARD = [range(1, 11), range(11, 31)]  # Under every fixture's sharding.conf.
DUMP_ROW_COUNT = 62
CBOR_TEXT_WITH_UINT16_LENGTH = b"\x79"


@pytest.fixture
def cluster(create_cluster):
    return create_cluster([], shard_count=2)


@pytest.fixture
def dump_path(shunt):
    return shutil.copy(FIXTURES_DIRECTORY / "shop.dump", shunt.directory)


@pytest.fixture
def prepare_fixture(shunt, cluster):
    """Returns a function that writes a fixture's sharding.conf, and loads nothing else."""
    addresses = [format_address(server.port) for server in cluster.servers]
    job_key = f"{shunt.directory}/shop.dump into {addresses[0]}/{cluster.database}".encode()

    def prepare_named_fixture(fixture_name):
        fixture = GoldenFixture(
            fixture_name,
            shunt,
            server0=addresses[0],
            server1=addresses[1],
            database=cluster.database,
            subject_cbor=(CBOR_TEXT_WITH_UINT16_LENGTH + len(job_key).to_bytes(2) + job_key).hex(),
        )
        (shunt.directory / "sharding.conf").write_text(fixture.read_file("sharding.conf"))
        return fixture

    return prepare_named_fixture


@pytest.fixture
def load_fixture(request, cluster, prepare_fixture):
    def load_named_fixture(fixture_name):
        fixture = prepare_fixture(fixture_name)
        fixture.load_mysql_servers(cluster.servers, cluster.database)
        fixture.load_journal(request)
        return fixture

    return load_named_fixture


def build_user_names():
    return {user_id: f"user{user_id}" for user_id in range(1, 31)}


def assert_users_on_owning_shards(cluster, expected_names):
    assert cluster.execute_on_all("SELECT id, name FROM users ORDER BY id") == [
        [(user_id, expected_names[user_id]) for user_id in user_ids if user_id in expected_names]
        for user_ids in USER_IDS_BY_SHARD
    ]


def assert_reshard_finished(cluster):
    assert cluster.list_reshard_artifacts() == []
    assert cluster.fetch_column_by_shard("SELECT version FROM _shunt_shards") == [[2], [2]]
    with expect_mysql_error(ER_SIGNAL_EXCEPTION):
        cluster.execute(0, "INSERT INTO users VALUES (40, 'wrong shard')")
    cluster.execute(1, "INSERT INTO users VALUES (40, 'owning shard')")


def assert_dump_restored(cluster):
    assert_users_on_owning_shards(cluster, build_user_names())
    for shard, user_ids in enumerate(USER_IDS_BY_SHARD):
        assert list_tables(cluster, shard) == {"plans", "users", "visits"}
        assert cluster.execute(shard, "SELECT * FROM visits ORDER BY user_id") == [
            (user_id, "Zürich" if user_id % 2 else None, b"\x00\xff") for user_id in user_ids
        ]
        assert cluster.execute(shard, "SELECT n FROM user_count") == [(len(user_ids),)]
        # These inserts check the restored AUTO_INCREMENT counter and the restored trigger.
        assert cluster.execute(
            shard, "INSERT INTO plans (name) VALUES ('new')", "SELECT * FROM plans ORDER BY id"
        ) == [(1, "free"), (2, "paid"), (50, "new")]
        assert cluster.execute(
            shard, "INSERT INTO users VALUES (0, 'new')", "SELECT name FROM users WHERE id = 0"
        ) == [("NEW",)]


def test_apply_killed_before_cutover_replays_change_log(load_fixture, shunt, cluster):
    fixture = load_fixture("apply_before_cutover")
    # The stored log has an update of row 12 and a delete of row 13. The stored triggers add this.
    cluster.execute(0, "UPDATE users SET name = 'updated later' WHERE id = 19")
    assert_has_fields(shunt.get_job(JOB_ID), kind="shards apply", state="stopped", amount_done=20)

    result = fixture.resume_job()

    # If the log were ignored, verification would find the stale copies and repair their chunks.
    assert_has_fields(result, version=2, rows_moved=9, chunks_repaired=0)
    expected_names = build_user_names() | {12: "updated", 19: "updated later"}
    del expected_names[13]
    assert_users_on_owning_shards(cluster, expected_names)
    assert_reshard_finished(cluster)


def test_apply_killed_after_cutover_deletes_remaining_rows(load_fixture, cluster):
    result = load_fixture("apply_after_cutover").resume_job()

    assert_has_fields(result, version=2, rows_moved=0, rows_cleaned=6)
    assert_users_on_owning_shards(cluster, build_user_names())
    assert_reshard_finished(cluster)


def test_dump_file_restores_under_another_map(prepare_fixture, shunt, cluster, dump_path):
    prepare_fixture("restore_loading")
    map_path = shunt.directory / "sharding.conf"

    result = shunt("shards", "restore", map_path, dump_path, "--execute", "--json").json

    assert_has_fields(result, rows=DUMP_ROW_COUNT, amount_done=DUMP_ROW_COUNT)
    assert_dump_restored(cluster)


def test_restore_killed_while_loading_skips_loaded_blocks(load_fixture, shunt, cluster, dump_path):
    fixture = load_fixture("restore_loading")
    assert_has_fields(shunt.get_job(JOB_ID), kind="shards restore", amount_done=12)

    result = fixture.resume_job()

    # `amount_done` includes the 12 stored rows, so loading them again would exceed the row count.
    assert_has_fields(result, rows=DUMP_ROW_COUNT, amount_done=DUMP_ROW_COUNT)
    assert_dump_restored(cluster)


def test_restore_killed_after_commit_finishes_without_dump_file(load_fixture, shunt, cluster):
    load_fixture("restore_committed")

    # After the commit, an abort rolls forward from the plan in _shunt_restore alone.
    shunt("jobs", "abort", JOB_ID)

    assert_dump_restored(cluster)
