"""How much of the processor went to programs that are not being measured."""

import os
from pathlib import Path


class OtherWork:
    def __init__(self, server_pid: int, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._server_pid = server_pid
        self.restart()

    def restart(self) -> None:
        self._before = self._ticks()

    def share(self) -> float:
        """Of the CPUs that this process may use, since the restart."""
        others, total = (now - then for now, then in zip(self._ticks(), self._before, strict=True))
        return max(0, others) / max(1, total)

    def _ticks(self) -> tuple[int, int]:
        allowed = {f"cpu{cpu}" for cpu in os.sched_getaffinity(0)}
        total = idle = 0
        for name, *fields in map(str.split, (self._proc / "stat").read_text().splitlines()):
            if name in allowed:
                # The eighth is time taken by a hypervisor. Later ones repeat earlier ones.
                total += sum(map(int, fields[:8]))
                idle += sum(map(int, fields[3:5]))
        own = 0
        for pid in (os.getpid(), self._server_pid):
            # User and system time, of the process and of the children that it has waited for.
            status = (self._proc / f"{pid}/stat").read_text().rpartition(")")[2].split()
            own += sum(map(int, status[11:15]))
        return total - idle - own, total
