import shutil

import pytest


@pytest.fixture
def folder(tmp_path, tiny_model):
    """A folder with a tokenizer, for the test to put a model in."""
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(tiny_model / name, tmp_path)
    return tmp_path
