"""Checks that an installed shunt binary rebalances a table outside the source tree."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from doc_commands import REPOSITORY_ROOT, extract_code_blocks

pytestmark = [pytest.mark.thorough, pytest.mark.xdist_group("install")]

DATA_FILES = [
    "man/man1/shunt.1.gz",
    "bash-completion/completions/shunt",
    "doc/shunt/docs/ui.md",
    "fish/vendor_completions.d/shunt.fish",
]


def run_command(*command, **options):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, **options)


def copy_toolchain(chroot_directory):
    """Copies this machine's GCC and CMake, which are newer than Debian 12's, into a chroot."""
    compiler = subprocess.check_output(["c++", "-print-prog-name=cc1plus"], text=True).strip()
    # These programs are PREFIX/libexec/gcc/TARGET/VERSION/cc1plus and PREFIX/bin/cmake.
    prefixes = Path(compiler).resolve().parents[4], Path(shutil.which("cmake")).resolve().parents[1]
    commands = map(shutil.which, ["c++", "cmake", "cpack"])
    run_command("cp", "-a", "--parents", *prefixes, *commands, chroot_directory)


def assert_rebalances(harness, table_name, *shunt_command, **options):
    harness.create_table("two", table_name=table_name)
    harness.insert_rows(1, table_name=table_name)
    run_command(
        *shunt_command,
        *harness.build_arguments("rebalance", "--execute", table_name=f"db.{table_name}"),
        **options,
    )
    assert harness.get_row_counts(table_name=table_name) == [8000, 8000]


def test_package_and_cmake_install_include_binary_and_documentation(harness, tmp_path):
    run_command("make", "package", cwd=REPOSITORY_ROOT)
    run_command("dpkg-deb", "-x", *REPOSITORY_ROOT.glob("build/shunt_*.deb"), tmp_path)
    run_command("cmake", "--install", REPOSITORY_ROOT / "build", "--prefix", tmp_path / "local")
    for prefix, zsh_directory, table_name in [
        ("usr", "vendor-completions", "events"),
        ("local", "site-functions", "other"),
    ]:
        for file_path in *DATA_FILES, f"zsh/{zsh_directory}/_shunt":
            assert (tmp_path / prefix / "share" / file_path).stat().st_size > 0
        assert_rebalances(
            harness,
            table_name,
            tmp_path / prefix / "bin/shunt",
            cwd=tmp_path,
            env={"HOME": str(tmp_path)},
        )


@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")
def test_readme_install_commands_succeed_on_minimal_debian(harness, tmp_path):
    """Builds HEAD in one chroot, then installs the package in a second, minimal chroot."""

    def build_chroot_command(chroot_directory, script):
        return [
            "unshare",
            "--mount",
            "--pid",
            "--fork",
            f"--root={chroot_directory}",
            "--mount-proc",
            "env",
            "-i",
            "HOME=/root",
            "DEBIAN_FRONTEND=noninteractive",
            "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "sh",
            "-ec",
            script,
            "sh",
        ]

    build_root, runtime_root = tmp_path / "builder", tmp_path / "user"
    run_command(REPOSITORY_ROOT / "lab/install.sh", "thorough")
    run_command("debootstrap", "--variant=minbase", "bookworm", build_root)
    (build_root / "etc/apt/apt.conf.d/yes").write_text('APT::Get::Assume-Yes "true";\n')
    run_command("cp", "-a", build_root, runtime_root)
    copy_toolchain(build_root)
    run_command("git", "clone", REPOSITORY_ROOT.as_uri(), build_root / "shunt")
    [install_commands] = [
        block
        for block in extract_code_blocks(REPOSITORY_ROOT / "README.md")
        if "make package" in block
    ]
    run_command(
        *build_chroot_command(
            build_root, "cd /shunt\n" + install_commands.replace("sudo ", "").replace(" && ", "\n")
        )
    )

    run_command("cp", *build_root.glob("shunt/build/shunt_*.deb"), runtime_root)
    run_command("rm", "-r", build_root / "shunt")
    run_command(
        *build_chroot_command(
            runtime_root, "apt-get update; apt-get install --no-install-recommends /shunt_*.deb"
        )
    )
    assert_rebalances(harness, "events", *build_chroot_command(runtime_root, '/usr/bin/shunt "$@"'))
    assert_rebalances(
        harness, "other", *build_chroot_command(build_root, '/usr/local/bin/shunt "$@"')
    )
