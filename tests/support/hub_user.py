"""Runs Spillway and huggingface_hub as one user, whose cache is empty and whose hub is a mock."""

import subprocess
import sys
from pathlib import Path

from tests.support.server import COMMAND, TIMEOUT


def files_in(folder):
    paths = Path(folder).rglob("*")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


class HubUser:
    def __init__(self, hub, home):
        self.hub = hub
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.repo_folder = self.cache / f"models--{hub.repo.replace('/', '--')}"
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url}

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [Path(COMMAND[0]).resolve(), *COMMAND[1:], *arguments]
        return subprocess.Popen(command, env=self.env, cwd=self.home, text=True, **options)

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                output, self.log = process.communicate(timeout=TIMEOUT)
            finally:
                process.kill()
        return process.returncode, output

    def pull(self, model=None):
        """Returns the snapshot's folder."""
        code, output = self.run("pull", model or self.hub.repo)
        assert code == 0, self.log
        return Path(output.strip())

    def failure(self, *arguments, **options):
        """Returns the last line of a command that has to fail."""
        code, _ = self.run(*arguments, **options)
        assert code > 0, self.log
        return self.log.splitlines()[-1]

    def python(self, expression):
        """Evaluates an expression over huggingface_hub's names and `repo`."""
        code = f"from huggingface_hub import *; repo = {self.hub.repo!r}; print({expression})"
        env = self.env | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
        result = subprocess.run(
            [sys.executable, "-c", code], env=env, cwd=self.home, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()
