"""A kernel trace buffer of the test's own. The machine's main buffer is never written.

A helper process holds a private mount namespace in which the instance is the only tracefs that is
mounted. It removes the instance when its input closes, so a killed test leaves nothing behind.
"""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

HOLDER = """
set -e
umount --all --lazy --types tracefs,debugfs
mkdir "$1/all" "$1/own instance"
instance=$1/all/instances/tracekit_test_${1##*/}
mount -t tracefs nodev "$1/all"
mkdir "$instance"
trap 'mount -t tracefs nodev "$1/all"; rmdir "$instance"' EXIT
mount --bind "$instance" "$1/own instance"
umount "$1/all"
echo ready
read -r _ || true
"""
LINE = re.compile(r"-(\d+) +\[\d+\] \S+ +([\d.]+): tracing_mark_write: (.*)")


class Unavailable(Exception):
    """This machine or user cannot make an instance."""


@dataclass
class Line:
    tid: int
    seconds: float  # CLOCK_MONOTONIC
    text: str


class Instance:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", HOLDER, "sh", self._folder.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        if not self._holder.stdout.readline():
            raise Unavailable(f"cannot make an ftrace instance: {self._release()}")
        self.mount_point = Path(self._folder.name, "own instance")  # inside the namespace
        self.folder = Path(f"/proc/{self._holder.pid}/root{self.mount_point}")
        self.marker = self.folder / "trace_marker"
        self.set("trace_clock", "mono")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        complaint = self._release()
        assert not complaint, complaint

    def variables(self, backends="file,ftrace"):
        """For `programs.run(code, **ftrace.variables())`."""
        return {"TRACEKIT_BACKENDS": backends, "TRACEKIT_FTRACE_PATH": self.marker}

    def inside(self, command):
        """The command, run where the only tracefs to be found is this instance."""
        return ["nsenter", f"--mount=/proc/{self._holder.pid}/ns/mnt", "--wd=.", *command]

    def set(self, control, value):
        (self.folder / control).write_text(str(value))

    def text(self):
        """The whole buffer, as the kernel prints it and Perfetto reads it."""
        return (self.folder / "trace").read_bytes().decode()

    def lines(self):
        found = filter(None, map(LINE.search, self.text().split("\n")))
        return [Line(int(match[1]), float(match[2]), match[3]) for match in found]

    def markers(self):
        """What was written, in order, with each pid field left out: `B|perception.detect`, `E`."""
        return [re.sub(r"^(.)\|\d+", r"\1", line.text) for line in self.lines()]

    def _release(self):
        complaint = self._holder.communicate()[1].strip()
        self._folder.cleanup()
        return complaint


@pytest.fixture
def ftrace(programs):
    if os.geteuid() != 0:
        pytest.skip("making an ftrace instance needs root")
    try:
        instance = Instance()
    except Unavailable as reason:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(reason))
    # The programs end first: the kernel will not remove an instance that is open.
    with instance, programs:
        yield instance
