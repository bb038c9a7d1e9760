import json
import os
import subprocess

from driver import SHUNT_BINARY


def test_redis_journal_passes_same_contract_tests_as_sqlite(redis, tmp_path):
    report_path = tmp_path / "report.json"
    subprocess.run(
        [
            SHUNT_BINARY.with_name("unit_tests"),
            "--gtest_filter=*/AnyJournal.*",
            f"--gtest_output=json:{report_path}",
        ],
        check=True,
        env={**os.environ, "SHUNT_LAB_SCRATCH_REDIS": redis.url},
    )

    test_counts = {
        suite["name"]: suite["tests"] for suite in json.loads(report_path.read_text())["testsuites"]
    }
    assert test_counts["Redis/AnyJournal"] == test_counts["Sqlite/AnyJournal"]
