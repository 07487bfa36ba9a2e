"""Decodes matrices through the C++ program in tests/tools/matrix_probe."""

import json
import subprocess

import numpy as np
from safetensors.torch import save_file

from tests.parity.text.text_probe import PROGRAM as TEXT_PROBE
from tests.parity.text.text_probe import ProbeError


def decode(verb, path, shape, number):
    """Returns the first matrix's format, and the rows of all the matrices."""
    command = [TEXT_PROBE.with_name("matrix_probe"), verb, path, *map(str, (*shape, number))]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode == 1:
        raise ProbeError(done.stderr.decode())
    assert done.returncode == 0, done.stderr
    names, rows, rest, size = [], [], done.stdout, 4 * shape[0] * shape[1]
    while rest:
        name, _, rest = rest.partition(b"\n")
        names.append(name.decode())
        rows.append(np.frombuffer(rest[:size], np.float32).reshape(shape))
        rest = rest[size:]
    return names[0], np.concatenate(rows)


def write_checkpoint(folder, tensors, settings):
    held = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    save_file(held, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))


def decode_module(folder, tensors, shape, settings=None):
    """Reads the module both through the mapping and through buffers, as experts are read."""
    write_checkpoint(folder, {f"m.{name}": held for name, held in tensors.items()}, settings)
    name, weights = decode("module", folder, shape, 0)
    np.testing.assert_array_equal(decode("module", folder, shape, 1)[1], weights)
    return name, weights
