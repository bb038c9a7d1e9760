"""Extracts commands, flags and example command lines from shunt's --help output and the docs."""

import functools
import re
import shlex
import subprocess

from driver import SHUNT_BINARY

REPOSITORY_ROOT = SHUNT_BINARY.parents[1]
DOC_PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]


@functools.cache
def get_help_text(*command):
    return subprocess.run(
        [SHUNT_BINARY, *command, "--help"], check=True, capture_output=True, text=True
    ).stdout


def get_help_entries(section_title, *command):
    """Returns the entries of the help section `section_title`, without their descriptions."""
    section_text = (
        get_help_text(*command).partition(f"\n{section_title}:\n")[2].partition("\n\n")[0]
    )
    return re.findall(r"^  (\S.*?)(?:  |$)", section_text, re.M)


def list_commands():
    """Returns every command in the top-level help as a tuple of subcommand names."""
    return [tuple(entry.split()) for entry in get_help_entries("Commands")]


def list_flags(*command):
    return {
        flag
        for entry in get_help_entries("Flags", *command)
        for flag in re.findall(r"(?<!\S)-[\w-]+", entry)
    }


def list_help_examples(*command):
    return get_help_entries("Examples", *command)


def extract_code_blocks(page):
    return re.findall(r"^```\w*\n(.*?)^```", page.read_text().replace("\\\n", ""), re.M | re.S)


def list_doc_command_lines():
    return [
        line
        for page in DOC_PAGES
        for block in extract_code_blocks(page)
        for line in block.splitlines()
        if line.startswith("shunt ")
    ]


def split_arguments(line):
    return shlex.split(line, comments=True)[1:]


def is_synopsis(line):
    """Returns True if `line` contains a placeholder other than URL."""
    unquoted_text = re.sub(r"""'[^']*'|"[^"]*"|#.*""", "", line)
    return bool(re.search(r"\.\.\.|[\[(|<>]|\b(?!URL\b)[A-Z]+\b", unquoted_text))


def find_examples(*argument_prefix):
    """Returns the runnable help and docs examples whose arguments start with `argument_prefix`."""
    lines = [
        line for command in list_commands() for line in list_help_examples(*command)
    ] + list_doc_command_lines()
    matching_lines = [
        line
        for line in dict.fromkeys(lines)
        if not is_synopsis(line)
        and tuple(split_arguments(line)[: len(argument_prefix)]) == argument_prefix
    ]
    assert matching_lines
    return matching_lines


def build_local_arguments(line, replacements):
    """Applies the regex `replacements` to `line` and returns its arguments.

    Asserts that 127.0.0.1 is the only host in the result.
    """
    for pattern, replacement in replacements.items():
        line = re.sub(pattern, lambda _: str(replacement), line)
    hosts = re.findall(r"://(?:[^@/\s]*@)?([\w.-]+)", line)
    hosts += re.findall(r"--(?:source|dest|pd|listen|clickhouse-seed) (?!\w+://)([\w.-]+)", line)
    assert set(hosts) <= {"127.0.0.1"}, line
    return split_arguments(line)
