"""Tests `tidb stores` and `tidb regions` against a fake PD server."""

import os

import pytest

from lab.process import allocate_port
from lab.tidb import FakePd, build_region, build_store

pytestmark = pytest.mark.xdist_group("mysql")


@pytest.fixture
def pd():
    config = {
        "replication": {
            "location-labels": "zone,host",
            "strictly-match-label": "false",
            "max-replicas": 3,
        },
        "schedule": {
            "high-space-ratio": 0.7,
            "low-space-ratio": 0.8,
            "schedulers-v2": [
                {"type": "balance-region", "disable": False},
                {"type": "evict-leader", "disable": True},
            ],
        },
        "label-property": {},
    }
    stores = [
        build_store(3, "10.0.0.2:20160", 300, zone="b", host="h2"),
        build_store(1, "10.0.0.1:20160", 600, zone="a", host="h1"),
        build_store(2, "10.0.0.1:20161", 300, zone="a", host="h1"),
        build_store(4, "10.0.0.4:3930", 9000, engine="tiflash"),
        build_store(5, "10.0.0.5:20160", 0, "Tombstone"),
    ]
    regions = [build_region(region_id) for region_id in range(1, 9000)] + [
        build_region(
            9000,
            (2, 3),
            500,
            down_peers=[{"down_seconds": 9, "peer": {"id": 1, "store_id": 3}}],
            pending_peers=[{"id": 1, "store_id": 3}],
        ),
        build_region(9001, (1,), leader={"role_name": ""}),
        build_region(9002, (1, 2, 3, 4), 200, leader=None, is_last=True),
    ]
    server = FakePd(config, stores, regions)
    yield server
    server.shutdown()
    server.server_close()


def test_stores_report_includes_labels_settings_and_skew(shunt, pd):
    lines = [
        line.split() for line in shunt("tidb", "stores", "--pd", pd.address).stdout.splitlines()
    ]
    assert "location labels [zone, host], strictly matched: false".split() in lines
    assert "space ratios high 0.7, low 0.8".split() in lines
    assert (
        "10.0.0.1:20160 1 Up 200 600 1/2.5 25.0% 8.5.0 2026-01-01T08:00:00+08:00" " host=h1,zone=a"
    ).split() in lines
    assert ["a", "2", "300", "+50%", "900", "+50%", "█" * 20, "█" * 20] in lines
    assert ["b/h2", "1", "100", "-50%", "300", "-50%", *["█" * 7 + "░" * 13] * 2] in lines
    report = shunt("tidb", "stores", "--pd", "http://" + pd.address, "--json").json
    assert [store["id"] for store in report["stores"]] == [1, 2, 3, 4, 5]
    assert report["stores"][4]["used"] is None and report["warnings"] == []


def test_stores_report_includes_warnings_and_unlabeled_store(shunt, pd):
    pd.config["label-property"] = {"reject-leader": [{"key": "zone", "value": "b"}]}
    pd.config["schedule"]["schedulers-v2"][1]["disable"] = False
    pd.stores.append(build_store(6, "[fd00::6]:20160", 30, "Down", available_space="1.5GiB"))
    output = shunt("tidb", "stores", "--pd", pd.address).stdout
    for expected_text in [
        "label-property is",
        "evict-leader",
        "store 6 is Down",
        "store 6 has a disk usage above low-space-ratio",
        "store 6 lacks the location label zone",
        "(no zone)",
        "\n[fd00::6]  ",
    ]:
        assert expected_text in output


def test_store_flag_selects_single_store(shunt, pd):
    report = shunt("tidb", "stores", "-u", pd.address, "-s", 2, "--json").json
    assert [store["address"] for store in report["stores"]] == ["10.0.0.1:20161"]


@pytest.mark.parametrize(
    "flags, expected_ids, expected_match_count",
    [
        (["--limit", 2], [9000, 9002], None),
        (["--region", 17], [17], 1),
        (["--store", 4], [9002], 1),
        (["--peers", 1], [9001], 1),
        (["--peers", 2], [9000], 1),
        (["--peers", 3], [1, 2, 3, 4, 5], 8999),
        (["--peers", 5], [], 0),
        (["--no-leader"], [9002, 9001], 2),
    ],
)
def test_region_filters_select_matching_regions(
    shunt, pd, flags, expected_ids, expected_match_count
):
    report = shunt("tidb", "regions", "--pd", pd.address, "--json", *flags).json
    assert [region["id"] for region in report["regions"]] == expected_ids and report.get(
        "matches"
    ) == expected_match_count


def test_region_row_lists_peers_leader_and_size(shunt, pd):
    line = shunt("tidb", "regions", "--pd", pd.address, "-r", 9000).stdout.splitlines()[1]
    assert line.split() == "9000 2,3 2 10.0.0.1:20161 3 3 500.0 MiB 500,000".split()


def test_unknown_id_or_invalid_pd_endpoint_reports_error(shunt, pd):
    assert (
        "has no region 99999"
        in shunt("tidb", "regions", "--pd", pd.address, "-r", 99999, expected_exit_code=2).stderr
    )
    for subcommand in "stores", "regions":
        assert (
            "has no store 9"
            in shunt("tidb", subcommand, "--pd", pd.address, "-s", 9, expected_exit_code=2).stderr
        )
    pd.config = {"another": "program"}
    assert (
        "did not return a valid PD response"
        in shunt("tidb", "stores", "--pd", pd.address, expected_exit_code=1).stderr
    )
    assert (
        "127.0.0.1"
        in shunt(
            "tidb", "stores", "--pd", f"127.0.0.1:{allocate_port()}", expected_exit_code=1
        ).stderr
    )


def test_store_and_region_reports_are_consistent(shunt, pd):
    address = os.environ.get("SHUNT_LAB_PD", pd.address)
    store_ids = {
        store["id"] for store in shunt("tidb", "stores", "--pd", address, "--json").json["stores"]
    }
    largest_region = shunt("tidb", "regions", "--pd", address, "--json").json["regions"][0]
    filtered_report = shunt(
        "tidb", "regions", "--pd", address, "--json", "--peers", len(largest_region["stores"])
    ).json
    assert set(largest_region["stores"]) <= store_ids
    assert filtered_report["regions"][0]["mebibytes"] == largest_region["mebibytes"]
