"""Checks the generated man page and completion scripts with man, bash, fish and zsh."""

import os
import pty
import subprocess

import pytest

from doc_commands import REPOSITORY_ROOT, list_commands, list_flags, list_help_examples

BASH_COMPLETION_SCRIPT = """source "$1"; shift
for line; do
  read -ra COMP_WORDS <<< "$line"; [[ $line == *' ' ]] && COMP_WORDS+=('')
  COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _shunt; echo "${COMPREPLY[@]}"
done"""
FISH_COMPLETION_SCRIPT = """source $argv[1]
for line in $argv[2..]; echo (complete -C $line | string split -f1 \\t); end"""


def capture_stdout(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=100, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def thorough_packages():
    subprocess.run([REPOSITORY_ROOT / "lab/install.sh", "thorough"], check=True)


@pytest.mark.parametrize("shell", ["bash", pytest.param("fish", marks=pytest.mark.thorough)])
def test_shell_completes_all_commands_and_flags(shunt, tmp_path, request, shell):
    expected_completions = {
        "shunt clickhouse rebalance URL --order n": {"newest"},
        "shunt generate z": {"zsh"},
    }
    for command in list_commands():
        sibling_commands = {
            other_command[len(command) - 1]
            for other_command in list_commands()
            if other_command[: len(command) - 1] == command[:-1]
        }
        expected_completions[" ".join(["shunt", *command[:-1], ""])] = sibling_commands
        expected_completions[" ".join(["shunt", *command, "--"])] = {
            flag for flag in list_flags(*command) if flag.startswith("--")
        }
    (tmp_path / "script").write_text(shunt("generate", shell).stdout)
    if shell == "fish":
        request.getfixturevalue("thorough_packages")
    shell_command = (
        ["bash", "-c", BASH_COMPLETION_SCRIPT, "bash"]
        if shell == "bash"
        else ["fish", "-Nc", FISH_COMPLETION_SCRIPT]
    )
    lines = capture_stdout(*shell_command, tmp_path / "script", *expected_completions).splitlines()
    assert (
        dict(zip(expected_completions, (set(line.split()) for line in lines)))
        == expected_completions
    )


@pytest.mark.thorough
def test_zsh_completes_commands_flags_and_choices(shunt, tmp_path, thorough_packages):
    (tmp_path / "_shunt").write_text(shunt("generate", "zsh").stdout)
    (tmp_path / ".zshrc").write_text(
        "fpath+=($ZDOTDIR); autoload compinit; compinit -u\n"
        "shunt() { print -r -- $* > $ZDOTDIR/arguments; exit }\n"
    )
    master_fd, slave_fd = pty.openpty()
    os.write(master_fd, b"shunt cl\treb\t--ord\tn\t--nod\ta=b --exe\t\n")
    subprocess.run(
        ["zsh", "-i"],
        stdin=slave_fd,
        stdout=slave_fd,
        stderr=slave_fd,
        timeout=60,
        start_new_session=True,
        env={**os.environ, "ZDOTDIR": str(tmp_path)},
    )
    assert (tmp_path / "arguments").read_text() == (
        "clickhouse rebalance --order newest --node a=b --execute\n"
    )


@pytest.mark.thorough
def test_man_page_contains_all_flags_and_examples_verbatim(shunt, thorough_packages):
    man_page = capture_stdout(
        "man",
        "--warnings",
        "-l",
        "-",
        input=shunt("generate", "man").stdout,
        env={**os.environ, "MANWIDTH": "300", "LC_ALL": "C.UTF-8"},
    )
    for command in list_commands():
        for expected_text in *list_help_examples(*command), *list_flags(*command) - {
            "-h",
            "--help",
        }:
            assert expected_text in man_page
