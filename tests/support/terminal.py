"""Runs a command on a pseudo-terminal, and shows what a person would see, through pyte."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios
import time

import pyte

from tests.support.server import TIMEOUT

UP, DOWN, RIGHT, LEFT, HOME, END = (f"\x1b[{letter}" for letter in "ABCDHF")
DELETE = "\x1b[3~"
BACKSPACE = "\x7f"
PASTE_MODE = 2004 << 5  # pyte shifts private modes


def ctrl(letter):
    return chr(ord(letter) & 0x1F)


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def text_on(screen):
    """Unlike pyte's own `display`, this copes with a wide character that is half overwritten."""
    rows = (screen.buffer[row] for row in range(screen.lines))
    lines = ("".join(row[column].data for column in range(screen.columns)) for row in rows)
    return "\n".join(line.rstrip() for line in lines).rstrip()


def take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    # Tests that run under nohup or in the background would pass these on as ignored.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    def __init__(self, command, env, rows=24, columns=80, **options):
        self.keyboard, self.device = pty.openpty()
        os.set_blocking(self.keyboard, False)
        self.screen = pyte.Screen(columns, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.output = b""
        self.resize(rows, columns)
        self.first_modes = termios.tcgetattr(self.device)
        self.process = subprocess.Popen(
            list(map(str, command)),
            env={"TERM": "xterm"} | env,
            start_new_session=True,
            preexec_fn=take_terminal,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device) | options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.device)

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self, seconds):
        if not select.select([self.keyboard], [], [], seconds)[0]:
            return False
        more = os.read(self.keyboard, 65536)
        self.output += more
        self.stream.feed(more)
        return True

    def type(self, keys):
        keys = keys if isinstance(keys, bytes) else keys.encode()
        deadline = time.monotonic() + TIMEOUT
        while keys:
            assert time.monotonic() < deadline, self.text()
            try:
                keys = keys[os.write(self.keyboard, keys) :]
            except BlockingIOError:
                self.read(0.01)

    def text(self):
        return text_on(self.screen)

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline, self.text()
            self.read(0.02)

    def wait_for(self, ending):
        """Waits until this is the last thing on the screen."""
        self.wait_until(lambda: self.text().endswith(ending))

    def wait_for_exit(self):
        self.wait_until(lambda: self.process.poll() is not None)
        while self.read(0.02):
            pass
        return self.process.returncode

    def is_as_found(self):
        modes = termios.tcgetattr(self.device)
        return modes == self.first_modes and PASTE_MODE not in self.screen.mode
