"""The choices of the set-up scripts, with stand-ins for the programs that they ask."""

import os
import subprocess

import pytest

from tests.support.server import ROOT

COMMON = ROOT / "scripts/lib/common.sh"


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.program("nvidia-smi", "echo 'No devices were found'; exit 6")
        self.program("nvcc", "exit 1")

    def program(self, name, body):
        (self.folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (self.folder / name).chmod(0o755)

    def gpus(self, capabilities, driver):
        answers = f"printf '%s\\n' {capabilities}; else echo '| CUDA Version: {driver} |'"
        self.program("nvidia-smi", f"if (($#)); then {answers}; fi")

    def toolkit(self, release, architectures, name="nvcc"):
        version = f"--version) echo 'tools, release {release}, V{release}.1';;"
        listed = f"--list-gpu-arch) printf 'compute_%s\\n' {architectures};;"
        self.program(name, f"case $1 in {version} {listed} esac")

    def conda(self):
        """A client that logs its arguments and installs CUDA 12.9."""
        self.toolkit("12.9", "50 60 61 70 75 80 89 90", name="packaged")
        install = 'mkdir -p "$4/bin"; cp "$BUILD_DIR/packaged" "$4/bin/nvcc"'
        self.program("micromamba", f'echo "$*" >>"$BUILD_DIR/conda.log"; {install}')
        return self.folder / "conda.log"

    def run(self, commands):
        env = {
            "PATH": f"{self.folder}:{os.environ['PATH']}",
            "BUILD_DIR": self.folder,
            "CUDA_HOME": self.folder,
        }
        command = ["bash", "-c", f'source "$0"; {commands}', COMMON]
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        self.log = result.stderr
        return result.stdout.strip()

    def choice(self, purpose):
        """The architectures, "default", or "cpu"."""
        fetch = 'fetch_nvcc() { say "fetch for $1"; }'
        if not (self.folder / "micromamba").exists():
            fetch += "; conda_client() { :; }"
        show = "if [[ $nvcc ]]; then echo ${architectures:-default}; else echo cpu; fi"
        return self.run(f"{fetch}; choose_cuda {purpose}; {show}")


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("capabilities", "driver", "choice", "message"),
    [
        ("8.9", "13.0", "89-real", ""),
        ("9.0 7.5 9.0 6.1", "13.2", "75-real;90-real", "leaving out the cards below"),
        ("12.0", "13.0", "90-virtual", ""),
        ("5.2", "13.0", "cpu", "compute capability 5.2, below 6.0"),
        ("6.1", "13.0", "cpu", "install a CUDA 12.9 toolkit"),
        ("8.9", "12.4", "cpu", "install a CUDA 12.9 toolkit"),
        ("6.1", "11.4", "cpu", "update it to 525 or newer"),
    ],
)
def test_builds_for_the_cards_present(machine, capabilities, driver, choice, message):
    machine.gpus(capabilities, driver)
    machine.toolkit("13.0", "75 80 89 90")
    assert machine.choice("serve") == choice
    assert message in machine.log
    assert "fetch for" not in machine.log


@pytest.mark.parametrize(
    ("capabilities", "driver", "choice"),
    [
        ("6.1", "13.0", "61-real"),
        ("9.0 7.0", "13.0", "70-real;90-real"),
        ("8.9", "12.4", "89-real"),
    ],
)
def test_old_cards_and_drivers_get_cuda_12_once(machine, capabilities, driver, choice):
    machine.gpus(capabilities, driver)
    machine.toolkit("13.0", "75 80 89 90")
    log = machine.conda()
    assert machine.choice("serve") == machine.choice("serve") == choice
    (request,) = log.read_text().splitlines()
    assert "--override-channels --channel conda-forge cuda-version=12.9" in request


def test_an_installed_cuda_12_comes_first(machine):
    machine.gpus("6.1", "12.2")
    machine.toolkit("12.4", "60 61 70")
    log = machine.conda()
    assert machine.choice("serve") == "61-real"
    assert not log.exists()


def test_a_failed_fetch_of_cuda_12_is_not_used(machine):
    machine.gpus("6.1", "13.0")
    machine.conda()
    with (machine.folder / "micromamba").open("a") as client:
        client.write("exit 1\n")
    for _ in range(2):
        assert machine.choice("serve") == ""
        assert "cannot fetch it" in machine.log


def test_fetches_a_compiler_that_the_driver_runs(machine):
    machine.gpus("8.6", "13.1")
    machine.toolkit("14.0", "80 86")
    machine.choice("serve")
    assert "fetch for 13.1" in machine.log


def test_a_card_that_the_toolkit_has_dropped(machine):
    machine.gpus("7.5", "14.0")
    machine.toolkit("14.0", "80 90")
    assert machine.choice("serve") == "cpu"
    assert "cannot target the GPU" in machine.log


def test_a_toolkit_that_cannot_compile_the_kernels_is_passed_over(machine):
    machine.gpus("8.9", "12.4")
    machine.toolkit("12.1", "75 80 89")
    with (machine.folder / "nvcc").open("a") as compiler:
        compiler.write('[[ $* != *fragments.cuh* ]] || { echo "$*"; exit 1; }\n')
    log = machine.conda()
    assert machine.choice("serve") == "89-real"
    assert "cannot compile the kernels" in machine.log and log.exists()


def test_without_a_gpu(machine):
    assert machine.choice("test") == "cpu"
    machine.toolkit("13.0", "80 90")
    choices = [machine.choice(purpose) for purpose in ("serve", "test", "build", "bundle")]
    assert choices == ["cpu", "80", "default", "default"]
    cache = "SPILLWAY_CUDA:BOOL=ON\nCMAKE_CUDA_ARCHITECTURES:STRING=90\n"
    (machine.folder / "CMakeCache.txt").write_text(cache)
    assert machine.choice("serve") == machine.choice("test") == "90"


@pytest.mark.parametrize(
    ("cpu", "memory", "jobs"),
    [("max 100000", 1 << 30, "1"), ("50000 100000", "max", "1"), ("150000 100000", "max", "2")],
)
def test_jobs_follow_the_cgroup(machine, cpu, memory, jobs):
    machine.program("nproc", "echo 64")
    limits = f"case $1 in cpu.max) echo {cpu};; memory.max) echo {memory};; esac"
    stand_ins = f"cgroup_values() {{ {limits}; }}; available_memory() {{ echo {64 << 30}; }}"
    assert machine.run(f"{stand_ins}; job_count") == jobs


def test_names_only_the_missing_packages_when_it_cannot_install(machine):
    machine.program("dpkg-query", "echo installed g++; echo installed b; echo config-files c")
    machine.program("apt-get", "exit 100")
    machine.program("sudo", "exit 1")
    assert machine.run("install_packages g++ 'a|b'; echo done") == "done"
    assert machine.run("install_packages g++ c 'd|e'; echo done") == ""
    assert machine.log.endswith("apt-get install --no-install-recommends c d\n")


def test_a_daemon_is_unpacked_once_and_never_installed(machine):
    tree = machine.folder / "tree"
    for folder in ("DEBIAN", "usr/sbin"):
        (tree / folder).mkdir(mode=0o755, parents=True)
    fields = "Package: haproxy\nVersion: 1\nArchitecture: all\nDepends: liblua (>= 5), a | b\n"
    (tree / "DEBIAN/control").write_text(fields)
    machine.program("tree/usr/sbin/unpacked-program", "echo unpacked")
    machine.program("dpkg-query", "")
    machine.program("sudo", '[[ $1 == -n ]] || "$@"')
    download = '[[ $1 != download ]] || dpkg-deb --build "$BUILD_DIR/tree" .'
    machine.program("apt-get", f'echo "$*" >>"$BUILD_DIR/apt.log"; {download}')
    commands = "install_packages haproxy curl; install_packages haproxy; unpacked-program"
    assert machine.run(commands) == "unpacked", machine.log
    _, download, satisfy, install = (machine.folder / "apt.log").read_text().splitlines()
    assert download == "download haproxy"
    assert satisfy.endswith("--no-remove liblua (>= 5), a | b")
    assert install.endswith("--no-remove curl")


def test_a_required_compiler_is_fetched_and_must_then_work(machine):
    fetch = 'install_packages() { :; }; fetch_nvcc() { say "fetch for $1"; }'
    assert machine.run(f"{fetch}; require_nvcc 13.0; echo done") == ""
    assert "fetch for 13.0" in machine.log and "does not work here" in machine.log
    machine.toolkit("13.0", "80 90")
    assert machine.run(f"{fetch}; require_nvcc 13.0; echo done") == "done"
    assert "fetch for" not in machine.log


def test_the_summary_lists_what_was_skipped_and_what_failed(machine):
    assert machine.run("check a true; report_checks; echo done") == "done"
    assert machine.log.endswith("all checks passed\n")
    log = machine.folder / "skips"
    assert machine.run(f"SKIP_LOG='{log}'; skip b 'no tool'; report_checks; echo done") == "done"
    assert "skipped b: no tool" in machine.log and "all checks passed" not in machine.log
    assert log.read_text() == "b: no tool\n"
    assert machine.run("skip b 'no tool'; check a false; report_checks; echo done") == ""
    assert machine.log.endswith("skipped b: no tool\nspillway: failed: a\n")


def test_skipped_tests_are_counted_by_their_reason(machine):
    case = '<testcase><skipped type="pytest.skip" message="needs {}">where</skipped></testcase>'
    report = machine.folder / "report.xml"
    report.write_text("".join(map(case.format, ["a GPU", "helm", "a GPU"])))
    assert machine.run(f"junit_skips '{report}'").replace("  ", "") == "2 needs a GPU\n1 needs helm"
    report.write_text('<testsuite skipped="0"/>')
    assert machine.run(f"junit_skips '{report}'; echo none") == "none"
