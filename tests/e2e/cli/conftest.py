"""Fixtures for the tests of the commands."""

import json
import shutil

import pytest


@pytest.fixture
def tiny_copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "copy")


@pytest.fixture
def endless(tiny_copy):
    """A model whose replies stop only at the end of the context."""
    for path in tiny_copy.glob("*config.json"):
        settings = json.loads(path.read_text()).items()
        path.write_text(json.dumps({key: value for key, value in settings if "eos" not in key}))
    return tiny_copy
