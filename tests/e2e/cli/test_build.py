"""Checks the build configuration."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from doc_commands import REPOSITORY_ROOT


def run_cmake(*arguments):
    return subprocess.run(
        ["cmake", *arguments], cwd=REPOSITORY_ROOT, capture_output=True, text=True
    )


@pytest.mark.skipif(not shutil.which("g++-12"), reason="needs Debian 12's own g++")
def test_configuration_fails_when_compiler_is_older_than_gcc_16(tmp_path):
    result = run_cmake("--preset", "release", "-B", tmp_path, "-DCMAKE_CXX_COMPILER=g++-12")
    assert result.returncode != 0
    assert "shunt needs GCC 16 or later" in result.stderr


@pytest.mark.thorough
def test_each_source_file_compiles_without_unity_build(tmp_path):
    result = run_cmake("--preset", "debug", "-B", tmp_path)
    assert result.returncode == 0, result.stderr
    entries = json.loads((tmp_path / "compile_commands.json").read_text())
    assert {str(path) for path in REPOSITORY_ROOT.glob("src/**/*.cpp")} <= {
        entry["file"] for entry in entries
    }

    def get_diagnostics(entry):
        command = entry["command"] + " -fsyntax-only"
        compilation = subprocess.run(
            command, shell=True, cwd=entry["directory"], capture_output=True, text=True
        )
        return compilation.stderr

    with ThreadPoolExecutor(os.cpu_count()) as executor:
        assert "".join(executor.map(get_diagnostics, entries)) == ""
