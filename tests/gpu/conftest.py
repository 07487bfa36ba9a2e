"""Every test here needs a GPU. It skips without one, unless SPILLWAY_TEST_REQUIRE_GPU is set."""

import os

import pytest

from tests.gpu.card import has_gpu


# A hook, unlike a fixture, comes before the fixtures that write whole models.
def pytest_runtest_setup():
    if has_gpu():
        return
    if os.environ.get("SPILLWAY_TEST_REQUIRE_GPU"):
        pytest.fail("SPILLWAY_TEST_REQUIRE_GPU is set, but nvidia-smi lists no GPU")
    pytest.skip("needs an NVIDIA GPU")
