"""The layering check, on small trees that keep or break each rule."""

import subprocess
import sys

import pytest

from tests.support.server import ROOT

CHECKER = ROOT / "scripts/lint/check_layers.py"
SOUND_TREE = {
    "CMakeLists.txt": "set(SPILLWAY_LAYERS kernels/api kernels/cuda server/grpc server/cli)",
    "kernels/api/ops.h": "#include <vector>",
    "kernels/cuda/device.h": '#include "kernels/api/ops.h"',
    "kernels/cuda/stream.h": "#include <cuda_runtime.h>",
    "server/grpc/server.cc": '#include "a/v1/a.pb.h"\n#include <grpcpp/server.h>',
    "server/grpc/server.h": "",
    "server/cli/main.cc": '#include "kernels/cuda/device.h"\n#include "server/grpc/server.h"',
    "tests/fake.h": "",
}


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return subprocess.run([sys.executable, CHECKER, root], capture_output=True, text=True)


def test_a_sound_tree_passes(tmp_path):
    result = check(tmp_path, SOUND_TREE)
    assert (result.returncode, result.stdout) == (0, "6 files in 4 layers, 0 faults\n")


@pytest.mark.parametrize(
    ("source", "header", "fault"),
    [
        ("kernels/api/new.cc", '"server/grpc/server.h"', "a layer above kernels/api"),
        ("kernels/api/new.cc", "<kernels/cuda/device.h>", "a layer above kernels/api"),
        ("kernels/api/new.cc", '"../cuda/device.h"', "not a path from the root"),
        ("kernels/api/new.cc", '"ops.h"', "not a path from the root"),
        ("server/cli/new.cc", '"tests/fake.h"', "in no layer"),
        ("server/other/new.cc", "<vector>", "in no layer"),
        ("server/cli/new.cc", "<cuda.h>", "only kernels/cuda"),
        ("server/cli/new.cc", '"kernels/cuda/stream.h"', "brings cuda_runtime.h"),
        ("server/cli/new.cc", "<google/protobuf/message.h>", "only server/grpc"),
        ("server/cli/new.cc", '"a/v1/a.pb.h"', "only server/grpc"),
    ],
)
def test_a_broken_rule_fails(tmp_path, source, header, fault):
    result = check(tmp_path, SOUND_TREE | {source: f"#include {header}"})
    assert result.returncode == 1
    assert result.stdout.startswith(source)
    assert fault in result.stdout
