"""Behavior common to all commands. The command list is parsed from the binary's help output."""

import re

import pytest

from lab.process import allocate_port
from doc_commands import (
    DOC_PAGES,
    list_commands,
    list_doc_command_lines,
    list_flags,
    list_help_examples,
    get_help_text,
    is_synopsis,
    split_arguments,
)

JOB_FLAGS = set(
    "--execute --workers --rate --window --retries --patience --journal --json --quiet"
    " --hook".split()
)


def test_help_of_each_command_has_examples_of_that_command(shunt):
    assert {("ui",), ("jobs", "list"), ("clickhouse", "rebalance")} < set(list_commands())
    for command in {
        full_command[:depth]
        for full_command in list_commands()
        for depth in range(len(full_command) + 1)
    }:
        assert list_help_examples(*command), command
        for example in list_help_examples(*command):
            assert tuple(split_arguments(example)[: len(command)]) == command


def test_examples_and_docs_use_only_valid_flags_and_values(shunt):
    """With --help appended, shunt parses the arguments but does not execute the command."""
    for command_line in {
        command_line
        for candidate in list_commands()
        for command_line in list_help_examples(*candidate)
    } | set(list_doc_command_lines()):
        arguments = split_arguments(command_line)
        command = next(
            candidate
            for candidate in list_commands()
            if tuple(arguments[: len(candidate)]) == candidate
        )
        assert set(
            re.findall(r"(?<![\w'-])--[\w-]+", command_line.partition("#")[0])
        ) <= list_flags(*command)
        if not is_synopsis(command_line) and not any(
            argument.endswith("-file") for argument in arguments
        ):
            assert shunt(*arguments, "--help").stdout == get_help_text(*command)


def test_help_subcommand_matches_help_flag(shunt):
    for command in (), ("jobs",), ("jobs", "list"):
        assert shunt("help", *command).stdout == get_help_text(*command)


def test_documentation_links_resolve():
    for page in DOC_PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ], anchor


def test_all_job_commands_accept_common_flags():
    job_commands = [
        candidate
        for candidate in list_commands()
        if {"--execute", "--journal"} <= list_flags(*candidate)
    ]
    assert ("dml",) in job_commands
    for command in job_commands:
        assert JOB_FLAGS <= list_flags(*command), command


def test_misspelled_flag_or_command_prints_suggestion_and_exits_2(shunt):
    for command in list_commands():
        shunt_process = shunt(*command, "--hlep", "--json", expected_exit_code=2)
        assert shunt_process.json == {
            "state": "refused",
            "error": "unexpected argument --hlep; did you mean --help?",
        }
        assert shunt_process.stderr == f"shunt: {shunt_process.json['error']}\n"
        misspelled_command = *command[:-1], command[-1].upper()
        assert (
            f"did you mean `shunt {' '.join(command)}`?"
            in shunt(*misspelled_command, expected_exit_code=2).stderr
        )


@pytest.mark.parametrize(
    "command_line, expected_message",
    [
        ("rebalance", "did you mean `shunt clickhouse rebalance`?"),
        ("jobs lsit", "did you mean `shunt jobs list`?"),
        ("jobs", "missing subcommand; expected one of: list, show"),
        ("frobnicate", "unknown command `shunt frobnicate`; see `shunt --help`"),
        ("jobs set --wokers many 1", "did you mean --workers?"),
        ("dml --exec", "did you mean --execute?"),
        ("dml --password=s3cret", "argument --password; did you mean --password-file?"),
        ("jobs list all", "unexpected argument all; see `shunt jobs list --help`"),
        ("jobs show", "JOB is required; see `shunt jobs show --help`"),
        ("jobs set 1 --workers", "--workers requires a value; see"),
        ("jobs set 1 --rate 1 --rate 2", "--rate is specified more than once"),
        ("reindex", "--source is required; see `shunt reindex --help`"),
        ("clickhouse status localhost:8123 db.t", "invalid URL (no scheme)"),
        ("dml --password-file nowhere", "cannot read nowhere: No such file"),
        ("dml --by row", "--by: invalid value 'row'; expected id or time or key"),
    ],
)
def test_usage_error_describes_cause(shunt, command_line, expected_message):
    assert expected_message in shunt(*command_line.split(), expected_exit_code=2).stderr


@pytest.mark.parametrize(
    "content, expected_message",
    [
        (b"one\ntwo\n", "on one line"),
        (b"s" * 5000, "maximum file size of 4.0 KiB"),
        (b"s\xe9same", "not UTF-8"),
    ],
    ids=["two lines", "long", "latin-1"],
)
def test_invalid_password_file_is_rejected_with_cause(shunt, tmp_path, content, expected_message):
    (tmp_path / "password").write_bytes(content)
    assert (
        expected_message
        in shunt("dml", "--password-file", tmp_path / "password", expected_exit_code=2).stderr
    )


@pytest.mark.parametrize(
    "command_line",
    [
        "clickhouse status http://u:s3cret@{0} db.t",
        "clickhouse rebalance http://{0} db.t --execute",
        "dml mysql://u:s3cret@{0}/db 'DELETE FROM t' --execute",
        "tidb stores --pd u:s3cret@{0}",
        "jobs list --journal redis://:s3cret@{0}",
        pytest.param("reindex --source {0} --dest {0} -d x --execute", marks=pytest.mark.thorough),
    ],
)
def test_unreachable_server_exits_1_and_reports_address(shunt, command_line):
    address = f"127.0.0.1:{allocate_port()}"
    shunt_process = shunt(
        *split_arguments("shunt " + command_line.format(address)), "--json", expected_exit_code=1
    )
    assert shunt_process.json["state"] == "failed" and address in shunt_process.json["error"]
    assert "s3cret" not in shunt_process.stdout + shunt_process.stderr
