"""The recording NVTX tool of nvtx_tool.c, and the NVTX headers for programs that tests build."""

import json
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import pytest

EVENTS = ("mark", "push", "pop", "start", "end", "sample")


def nvtx_include():
    """The folder that holds nvtx3/."""
    return Path(distribution("nvidia-nvtx").locate_file("nvidia/cu13/include"))


class NvtxTool:
    def __init__(self, library, log):
        self.library = library
        self.log = log

    def variables(self):
        """For `programs.run(code, **nvtx_tool.variables())`."""
        return {"NVTX_INJECTION64_PATH": self.library, "NVTX_TOOL_LOG": self.log}

    def calls(self, *kinds):
        """Each call of these kinds, or of any, as a dict of its arguments."""
        lines = self.log.read_bytes().splitlines() if self.log.exists() else []
        calls = (json.loads(line.decode(), object_hook=_read_real) for line in lines)
        return [call for call in calls if not kinds or call["call"] in kinds]

    def events(self):
        """In short: `push perception.detect`, `pop perception`, `sample comm.depth 3`.

        An end has the name of its start, and a sample that of its counter.
        """
        names, events = {}, []
        for call in self.calls(*EVENTS, "register_counter"):
            domain = call.get("domain", "(global)")
            key = call["pid"], domain, call.get("id")
            if call["call"] in ("start", "register_counter"):
                names[key] = call["name"]
            name = names.pop(key) if call["call"] == "end" else call.get("name", names.get(key))
            text = f"{call['call']} {domain}" + ("" if name is None else f".{name}")
            if call["call"] == "sample":
                text += f" {call.get('i64', call.get('f64'))}"
            if call["call"] in EVENTS:
                events.append(text)
        return events


def _read_real(fields):
    return float.fromhex(fields["real"]) if "real" in fields else fields


def build_nvtx_tool(library, compiler="cc"):
    source = Path(__file__).with_suffix(".c")
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-isystem", nvtx_include()]
    subprocess.run([compiler, *flags, source, "-o", library], check=True)
    return library


@pytest.fixture(scope="session")
def nvtx_tool_library(tmp_path_factory):
    return build_nvtx_tool(tmp_path_factory.mktemp("nvtx") / "libnvtx_tool.so")


@pytest.fixture
def nvtx_tool(nvtx_tool_library, tmp_path):
    return NvtxTool(nvtx_tool_library, tmp_path / "nvtx.jsonl")
