"""Builds the parsers of untrusted input with libFuzzer and sanitizers, and runs the fuzzers."""

import re
import subprocess
from pathlib import Path

import pytest

from lab.mysql_proxy import build_packet

pytestmark = pytest.mark.xdist_group("fuzz")

FUZZ_DIRECTORY = Path(__file__).parent
REPOSITORY_ROOT = FUZZ_DIRECTORY.parents[1]


def find_sources(pattern):
    sources = sorted((REPOSITORY_ROOT / "src").glob(pattern))
    assert sources, f"no file in src matches {pattern}"
    return sources


LIBRARIES = "ssl crypto yaml-cpp mariadb curl cpp-httplib deflate".split()
# The sources to instrument, by fuzz target. Their dependencies are linked from the regular build.
SOURCES = {
    "sql": [
        *find_sources("mysql/sql/*.cpp"),
        *find_sources("router/analyzer/*.cpp"),
        *find_sources("router/executor/query.cpp"),
        *find_sources("router/executor/table_change.cpp"),
        *find_sources("sharding/map/decimal.cpp"),
    ],
    "packets": find_sources("router/protocol/*.cpp"),
}
SEEDS = {
    "sql": (FUZZ_DIRECTORY / "statements.txt").read_bytes().splitlines(),
    "packets": [
        build_packet(0, payload)
        for payload in (
            b"\x00\x08\x02\x28\x00" + bytes(28) + b"user\0\x02abdb\0plugin\0",
            b"\x02\x0a10.11\0" + bytes(44) + b"plugin\0",
            b"\x07"
            + bytes(6)
            + b"\x01\x08\x80\xfd\x00\x0c\x00"
            + bytes(8)
            + b"\x02'\\\x04\xe8\x07\x01\x01",
            b"\x05\x03def" + bytes(5) + b"\x0c" + bytes(12),
            b"\x08\x01a\xfb",
            b"\x09\x00\x08\x01a",
        )
    ],
}


def build_fuzzer(target):
    output_directory = REPOSITORY_ROOT / "build/fuzz"
    output_directory.mkdir(exist_ok=True)
    unity_source, executable = output_directory / f"{target}_unit.cpp", output_directory / target
    unity_source.write_text(
        "".join(f'#include "{path}"\n' for path in SOURCES[target])
        + f'#include "{FUZZ_DIRECTORY / target}.cpp"\n'
    )
    compiler_command = [
        "clang++-22",
        "-fsanitize=fuzzer,address,undefined",
        "-fno-sanitize-recover=all",
    ]
    subprocess.run(
        [
            "ccache",
            *compiler_command,
            "-std=c++23",
            "-gline-tables-only",
            "-D_GLIBCXX_ASSERTIONS",
            "-I",
            REPOSITORY_ROOT / "src",
            "-c",
            unity_source,
            "-o",
            f"{executable}.o",
        ],
        check=True,
    )
    static_libraries = sorted(REPOSITORY_ROOT.glob("build/lib/libshunt_*.a"))
    subprocess.run(
        [
            *compiler_command,
            "-fuse-ld=mold",
            "-Wl,--allow-multiple-definition",
            f"{executable}.o",
            *static_libraries,
            *(f"-l{name}" for name in LIBRARIES),
            "-o",
            executable,
        ],
        check=True,
    )
    return executable


@pytest.mark.parametrize("run_count", [30_000, pytest.param(200_000, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("target", SOURCES)
def test_parser_does_not_crash_on_fuzzed_input(target, run_count, tmp_path):
    for seed_index, seed in enumerate(SEEDS[target]):
        (tmp_path / f"seed{seed_index}").write_bytes(seed)
    result = subprocess.run(
        [
            build_fuzzer(target),
            "-seed=1",
            f"-runs={run_count}",
            "-max_len=600",
            "-timeout=10",
            "-malloc_limit_mb=16",
            f"-artifact_prefix={tmp_path}/",
            tmp_path,
        ],
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stderr[-4000:]
    initial_coverage, *_, final_coverage = map(int, re.findall(r"cov: (\d+)", result.stderr))
    assert final_coverage > initial_coverage > 300
