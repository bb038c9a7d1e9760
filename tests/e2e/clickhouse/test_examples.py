"""Runs the `shunt clickhouse` examples from the help text and the documentation."""

import os

from doc_commands import build_local_arguments, find_examples


def test_documented_examples_succeed(harness, shunt, tmp_path):
    harness.create_table("four")
    harness.insert_rows(3, parts_per_day=2)
    initial_checksum = harness.get_checksum()
    # A fake ssh that ignores the host argument and runs the command locally.
    (tmp_path / "ssh").write_text('#!/bin/sh\nexec sh -c "$2"\n')
    (tmp_path / "ssh").chmod(0o755)
    for command_line in find_examples("clickhouse"):
        part_name = harness.query(
            "SELECT min(name) FROM system.parts"
            " WHERE active AND rows > 0 AND table = 'events_local'"
        )
        shunt(
            *build_local_arguments(
                command_line,
                {
                    r"\b202601_\w+": part_name,
                    "202601": part_name.partition("_")[0],
                    r"cluster main": "cluster four",
                    r"\bURL\b|http://\w+:8123|\bdb1\b": harness.nodes[0].url,
                },
            ),
            PATH=f"{tmp_path}:{os.environ['PATH']}",
        )
    assert harness.get_checksum() == initial_checksum
    assert {job["state"] for job in shunt("jobs", "list", "--json").json["jobs"]} == {"done"}
