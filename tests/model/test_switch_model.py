"""Checks with Spin that model/switch.pml is correct, and that each safeguard is needed."""

from functools import partial

import pytest

import spin
from spin import assert_exhaustive_search_passed, parse_violated_assertion

verify_model = partial(spin.verify_model, "switch.pml")


def test_complete_protocol_violates_no_assertion(tmp_path):
    assert_exhaustive_search_passed(verify_model(tmp_path, optimization_flag="-O1"))


@pytest.mark.parametrize("step", ["FENCE", "CATCH_UP", "GUARD"])
def test_write_is_lost_when_step_is_removed(step, tmp_path):
    report = verify_model(tmp_path, f"NO_{step}", "WRITES_ONLY", "MAX_CRASHES=0")
    assert parse_violated_assertion(report) == "no_write_lost", report


@pytest.mark.parametrize(
    "step", ["ROUTE_VALIDATION", "FILTER", "WAIT_BEFORE_COPY", "WAIT_BEFORE_CLEANUP"]
)
def test_read_miscounts_rows_when_step_is_removed(step, tmp_path):
    report = verify_model(tmp_path, f"NO_{step}", "READS_ONLY", "MAX_CRASHES=0")
    assert parse_violated_assertion(report) == "is_read_exactly_once", report


@pytest.mark.parametrize("step", ["PAUSE", "WAIT_BEFORE_PAUSE"])
def test_read_is_stale_when_step_is_removed(step, tmp_path):
    report = verify_model(tmp_path, f"NO_{step}", "READS_ONLY", "MAX_CRASHES=0")
    assert parse_violated_assertion(report) == "is_read_up_to_date", report


@pytest.mark.parametrize(
    "outcome", ["COMMIT", "ABORT", "READ_WITH_TWO_COPIES", "READ_NEW_OWNER", "LATE_WRITE_REJECTED"]
)
def test_outcome_is_reachable(outcome, tmp_path):
    report = verify_model(tmp_path, f"REACH={outcome}", "MAX_CRASHES=1")
    assert parse_violated_assertion(report) == "0", report
