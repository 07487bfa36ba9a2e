"""The systemd unit, and each package of the build under test, unpacked outside the checkout."""

import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.deployment import (
    DEPLOY,
    EXIT_MARGIN,
    default_drain_seconds,
    run,
    unknown_variables,
)
from tests.support.server import COMMAND, ROOT, Server

BUILD = Path(COMMAND[-1]).parent
UNIT = (DEPLOY / "systemd/spillway.service").read_text()
LICENSE = (ROOT / "LICENSE").read_text()
SPDX_NAME = re.search(r"SPDX-License-Identifier: (\S+)", LICENSE)[1]


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


needs_build = pytest.mark.skipif(
    not (BUILD / "build.ninja").exists(), reason="SPILLWAY is not in a build folder"
)


def pack(script, folder):
    run(ROOT / "scripts" / script, folder, env=os.environ | {"BUILD_DIR": str(BUILD)})


def setting(name):
    return re.search(rf"^{name}=(.*)$", UNIT, re.MULTILINE)[1]


@pytest.fixture
def serve(monkeypatch, tiny_model):
    """Has another copy of the program answer a request, and returns the files that it mapped."""

    def with_program(program):
        monkeypatch.setattr("tests.support.server.COMMAND", [str(program)])
        with Server(tiny_model) as server:
            assert len(server.generate_ids(prompt="a", max_tokens=3, ignore_eos=True)) == 3
            return Path(f"/proc/{server.process.pid}/maps").read_text()

    return with_program


def test_the_unit_restarts_and_outlasts_the_drain():
    assert setting("Restart") == "on-failure"
    assert int(setting("TimeoutStopSec")) >= default_drain_seconds() + EXIT_MARGIN


def test_the_settings_file_names_real_flags():
    assert not unknown_variables((DEPLOY / "systemd/spillway.env").read_text())


def test_the_chart_names_the_licence():
    chart = yaml.safe_load((DEPLOY / "kubernetes/Chart.yaml").read_text())
    assert chart["annotations"]["artifacthub.io/license"] == SPDX_NAME == "Apache-2.0"


@pytest.mark.parametrize("target", ["cpu", "cuda12", "cuda13"])
def test_each_image_has_the_licence_as_a_label_and_in_its_bundle(target):
    text = (ROOT / "docker/Dockerfile").read_text()
    stages = re.findall(r"^FROM (\S+) AS (\S+)$(.*?)(?=^FROM |\Z)", text, re.MULTILINE | re.DOTALL)
    steps, wanted = "", target
    for parent, name, body in reversed(stages):
        if name == wanted:
            steps, wanted = body + steps, parent
    assert f"\nLABEL org.opencontainers.image.licenses={SPDX_NAME}\n" in steps
    assert " /src/build/bundle /opt/spillway\n" in steps
    assert "!LICENSE" in (ROOT / ".dockerignore").read_text().splitlines()


@needs("systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "spillway.service"
    # It checks that the program is installed.
    unit.write_text(UNIT.replace("ExecStart=spillway", f'ExecStart="{COMMAND[-1]}"'))
    # An unknown key or a bad value is only a warning.
    assert unit.name not in run("sh", "-c", 'systemd-analyze verify "$0" 2>&1', unit)


@needs_build
def test_cmake_installs_a_server(tmp_path, serve):
    run("cmake", "--install", BUILD, "--prefix", tmp_path)
    assert (tmp_path / "lib/systemd/system/spillway.service").is_file()
    assert (tmp_path / "share/doc/spillway/LICENSE").read_text() == LICENSE
    serve(tmp_path / "bin/spillway")


@needs_build
@needs("dpkg-shlibdeps", "file")
def test_the_deb_holds_a_server(tmp_path, serve):
    pack("package.sh", tmp_path)
    (deb,) = tmp_path.glob("*.deb")
    assert "libgrpc++" in run("dpkg-deb", "--field", deb, "Depends")
    root = tmp_path / "root"
    run("dpkg-deb", "--raw-extract", deb, root)
    assert (root / "usr/lib/systemd/system/spillway.service").is_file()
    (template,) = re.findall(r"/(usr/share/\S+)", (root / "DEBIAN/postinst").read_text())
    assert (root / template).is_file()
    assert (root / "usr/share/doc/spillway/copyright").read_text() == LICENSE
    serve(root / "usr/bin/spillway")


@needs_build
@needs("patchelf")
def test_the_bundle_runs_anywhere_on_its_own_libraries(tmp_path, serve):
    pack("bundle.sh", tmp_path)
    (archive,) = tmp_path.glob("*.tar.gz")
    assert archive.stat().st_size < 50_000_000
    shutil.rmtree(tmp_path / "bundle")
    moved = tmp_path / "another place"
    moved.mkdir()
    run("tar", "--extract", "--file", archive, "--directory", moved, "--strip-components=1")
    if shutil.which("dpkg-query"):
        assert list(moved.glob("licenses/libgrpc*"))
    assert (moved / "LICENSE").read_text() == LICENSE
    assert "Apache License" in (moved / "licenses/xgrammar").read_text()
    mapped = set(re.findall(r"/.*\.so.*", serve(moved / "bin/spillway")))
    outside = [Path(path).name for path in mapped if not path.startswith(str(moved))]
    assert len(outside) < len(mapped)
    glibc_or_driver = r"ld-|lib(c|m|mvec|dl|rt|pthread|resolv|util|nss_\w+)[.-]|lib(cu|nv)(?!rl)"
    assert [name for name in outside if not re.match(glibc_or_driver, name)] == []
