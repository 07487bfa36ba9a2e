"""A run that was meant for a GPU must not pass by skipping."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import COMMAND, ROOT

PROGRAMS = Path(COMMAND[-1]).parent / "tests"


@pytest.mark.parametrize(
    "command",
    [
        (
            sys.executable,
            "-m",
            "pytest",
            "-x",
            "-p",
            "no:cacheprovider",
            "tests/gpu/test_full_size.py",
        ),
        (PROGRAMS / "ops_test", "--gtest_filter=*Memory*cuda_portable"),
        (PROGRAMS / "runtime_test", "--gtest_filter=*cuda*"),
    ],
    ids=["pytest", "ops", "runtime"],
)
def test_gpu_tests_skip_without_a_gpu_unless_one_is_required(tmp_path, command):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'No devices were found'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    hidden = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}

    def run(required):
        env = hidden | {"SPILLWAY_TEST_REQUIRE_GPU": required}
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)

    skipped, failed = run(""), run("1")
    assert skipped.returncode == 0 and "SKIPPED" in skipped.stdout
    assert failed.returncode == 1 and "SPILLWAY_TEST_REQUIRE_GPU is set" in failed.stdout
