"""What the figures were measured on."""

import os
import re
import subprocess
from pathlib import Path

from scripts.benchmark.program import Failure


def ask_gpus(fields: str) -> list[list[str]]:
    """One list of answers for each card, and none without a driver."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.split(", ") for line in done.stdout.splitlines()]


def used_gpu_bytes() -> int:
    """Of all cards and processes: inside a container, the driver does not say whose they are."""
    used = [card[0] for card in ask_gpus("memory.used")]
    if not used or not all(mebibytes.isdigit() for mebibytes in used):
        raise Failure("nvidia-smi gives no figure for the memory in use")
    return sum(map(int, used)) << 20


def proc_value(file: str, key: str) -> str:
    found = re.search(rf"^{key}\s*:\s*(.+)", Path("/proc", file).read_text(), re.MULTILINE)
    return found[1] if found else "unknown"


def describe_hardware() -> dict[str, str]:
    cards = ask_gpus("name,memory.total,pcie.link.gen.max,pcie.link.width.max,driver_version")
    gpus = ["{}, {} MiB, PCIe {} x{}, driver {}".format(*card) for card in cards if len(card) == 5]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cpu = proc_value("cpuinfo", "model name")
    return {
        "GPU": "; ".join(gpus) or "none",
        "CPU": f"{cpu}, {len(os.sched_getaffinity(0))} threads, {memory:.0f} GiB of RAM",
    }
