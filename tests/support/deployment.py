"""What the tests of the deployment files share."""

import re
import subprocess

from tests.support.server import ROOT, spillway

DEPLOY = ROOT / "deploy"
# Seconds between the end of a drain and the kill, for the server to end its requests and exit.
EXIT_MARGIN = 15


def run(*command, **options):
    """Runs a command that must succeed, and returns its output."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def default_drain_seconds():
    help_text = spillway("serve", "--help")
    return int(re.search(r"--drain-timeout.*?\(default: (\d+)", help_text, re.DOTALL)[1])


def unknown_variables(text, commands=("serve",)):
    """The SPILLWAY_* names in a text that set no flag of these commands."""
    helps = "".join(spillway(command, "--help") for command in commands)
    flags = re.findall(r"^  --([a-z][a-z-]*)", helps, re.MULTILINE)
    known = {"SPILLWAY_" + flag.upper().replace("-", "_") for flag in flags}
    named = set(re.findall(r"SPILLWAY_[A-Z_]+", text))
    assert named
    return named - known
