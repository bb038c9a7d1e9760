"""Checks with Spin that reads in model/swap.pml are correct, and that each safeguard is needed."""

from functools import partial

import pytest

import spin
from spin import assert_exhaustive_search_passed, parse_violated_assertion

verify_model = partial(spin.verify_model, "swap.pml")


def test_complete_protocol_violates_no_assertion(tmp_path):
    assert_exhaustive_search_passed(verify_model(tmp_path, optimization_flag="-O1"))


def test_clock_wait_is_not_required_for_correctness(tmp_path):
    assert_exhaustive_search_passed(verify_model(tmp_path, "NO_WAIT_10", optimization_flag="-O1"))


@pytest.mark.parametrize(
    "step",
    ["WAIT_3", "MERGE_BLOCK", "PART_CHECK", "ARM", "CLOCK_CHECK", "FENCE", "WAIT_12", "WAIT_15"],
)
def test_read_miscounts_rows_when_step_is_removed(step, tmp_path):
    report = verify_model(tmp_path, f"NO_{step}", "READS_ONLY", "MAY_CRASH=0")
    assert parse_violated_assertion(report) == "is_read_exactly_once", report


@pytest.mark.parametrize("step", ["SESSION_FENCE", "RECORD_REPAIR"])
def test_read_miscounts_rows_after_crash_when_step_is_removed(step, tmp_path):
    report = verify_model(tmp_path, f"NO_{step}", "READS_ONLY")
    assert parse_violated_assertion(report) == "is_read_exactly_once", report


@pytest.mark.parametrize("outcome", ["COMMIT", "ROLLBACK", "READ_BEFORE_T", "READ_AT_OR_AFTER_T"])
def test_outcome_is_reachable(outcome, tmp_path):
    report = verify_model(tmp_path, f"REACH={outcome}", "MAY_CRASH=0")
    assert parse_violated_assertion(report) == "0", report
