"""How `inspect` plans for GPUs that CI does not have, through a mock of NVIDIA's driver."""

import json
import os
import subprocess

import pytest

from tests.support.server import COMMAND, ROOT

GIB = 1 << 30


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = ROOT / "tests/support/mock_driver.c"
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / name], check=True)

    def inspect(model, *flags, **variables):
        env = os.environ | {"LD_LIBRARY_PATH": str(folder)} | variables
        command = [*COMMAND, "inspect", model, "--json", *flags]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        if "built without CUDA" in done.stderr:
            pytest.skip("this build has no CUDA")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["plan"]

    return inspect


def test_a_number_means_the_card_that_cuda_would_open(plan, tiny_model):
    first, second = (plan(tiny_model, "--device", f"cuda:{index}") for index in (0, 1))
    assert first["device"] == "cuda:0 (Large)" and 20 * GIB < first["budget_bytes"] < 24 * GIB
    assert second["device"] == "cuda:1 (Small)" and 3 * GIB < second["budget_bytes"] < 4 * GIB


def test_an_integrated_card_counts_the_hosts_memory_once(plan, tiny_moe_model):
    offloaded = (tiny_moe_model, "--device", "cuda", "--expert-cache", "256KiB")
    integrated, discrete = plan(*offloaded, MOCK_INTEGRATED="1"), plan(*offloaded)
    assert integrated["fits"] and integrated["budget_bytes"] > GIB // 4
    # The slots lie in RAM already, so a second copy of the experts there would only crowd them.
    assert integrated["host_bytes"] < discrete["host_bytes"]
    assert integrated["disk_bytes"] > discrete["disk_bytes"] == 0
