"""Runs Spin on a model and parses its verification report."""

import re
import shutil
import subprocess
from pathlib import Path

MODEL_DIRECTORY = Path(__file__).resolve().parents[2] / "model"


def run_command(directory, *command):
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


def verify_model(model, directory, *defines, optimization_flag="-O0"):
    """Verifies `model` with the preprocessor `defines`, and returns Spin's report.

    The search stops at the first error, so the default -O0 suffices when an error is expected.
    """
    shutil.copy(MODEL_DIRECTORY / model, directory)
    run_command(directory, "spin", *(f"-D{define}" for define in defines), "-a", model)
    run_command(directory, "gcc", optimization_flag, "-w", "-DSAFETY", "-o", "pan", "pan.c")
    return run_command(directory, "./pan", "-n", "-m10000", "-w22")


def parse_violated_assertion(report):
    match = re.search(r"^pan:1: assertion violated (\S+)", report, re.MULTILINE)
    return match and match.group(1)


def assert_exhaustive_search_passed(report):
    assert re.search(r"errors: 0$", report, re.MULTILINE), report
    assert "Full statespace search" in report, report
    for truncation_message in (
        "Search not completed",
        "max search depth too small",
        "out of memory",
    ):
        assert truncation_message not in report, report
