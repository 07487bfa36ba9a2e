"""Fixtures for the tests of the commands."""

import shutil

import pytest


@pytest.fixture
def tiny_copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "copy")
