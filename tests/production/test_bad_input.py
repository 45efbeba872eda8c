import os
import shlex
import sys
from pathlib import Path

import pytest

import tracekit

SMALL = {"TRACEKIT_FILE_SIZE": "1MiB"}
FILL = "for number in range(20_000): mark(A, 'n', payload=number)"
TRACEKIT = [sys.executable, "-m", "tracekit"]
COMMANDS = {
    "status": [],
    "set": ["debug"],
    "snapshot": ["-o", "out.bin"],
    "record": ["-o", "out.bin"],
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("command", COMMANDS)
def test_what_is_not_a_trace_is_named(cli, tmp_path, command):
    Path("empty").touch()
    Path("notes").write_text("not a trace\n" * 1000)
    Path("future").write_bytes(b"TRACEKIT\x09\0\0\0".ljust(8192, b"\0"))
    os.mkfifo("pipe")
    before = contents(tmp_path)
    for name, words in {
        "missing": "set TRACEKIT_FILE",
        "empty": "empty",
        "notes": "not a tracekit trace",
        "future": "version 9.0",
        "pipe": "a pipe",
        ".": "a folder",
    }.items():
        error = cli(command, name, *COMMANDS[command], returncode=1).err
        assert error.startswith(f"tracekit: {name}")
        assert words in error
    assert contents(tmp_path) == before


def test_a_snapshot_harms_no_trace(programs, cli):
    programs.run("mark(A, 'first run')", **SMALL)
    programs.run("mark(A, 'second run')", **SMALL)
    os.link("trace.bin", "hard")
    os.symlink("trace.bin", "soft")
    before = contents(programs.folder)
    for arguments, returncode, words in [
        *((["-o", name], 1, "is the trace being copied") for name in ("trace.bin", "hard", "soft")),
        (["-o", "trace.bin.1"], 1, "is another ring"),
        (["-o", "."], 1, "not a regular file"),
        (["-o", "no/folder"], 1, "No such file"),
        (["-o", "x" * 300], 1, "too long"),
        (["-o", "-"], 2, "goes to a file"),
        *((["-o", "out.bin", "--last", bad], 2, "--last") for bad in ("soon", "-5s", "0", "nan")),
    ]:
        assert words in cli("snapshot", "trace.bin", *arguments, returncode=returncode).err
    assert contents(programs.folder) == before


def test_permissions_are_respected_and_reading_needs_no_more(programs, service):
    def run(*arguments, returncode):
        as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
        command = [*(as_user if os.geteuid() == 0 else []), *TRACEKIT, *arguments]
        return programs.run(command, returncode, quiet=False).stderr

    service(**SMALL)
    programs.file.chmod(0o400)
    run("snapshot", "trace.bin", "-o", "copy.bin", returncode=0)
    denied = "tracekit: trace.bin: Permission denied\n"
    assert run("set", "trace.bin", "debug", returncode=1) == denied
    programs.file.chmod(0)
    assert run("status", "trace.bin", returncode=1) == denied


def test_a_snapshot_on_a_full_disk_leaves_the_last_one(programs, on_small_disk):
    programs.run(FILL, **SMALL)
    script = f"""
        echo precious > disk/out.bin
        {shlex.join(TRACEKIT)} snapshot trace.bin -o disk/out.bin
        echo $? $(ls -A disk) $(cat disk/out.bin)
        """
    done = programs.run(on_small_disk("256k", ["sh", "-c", script]), quiet=False)
    assert done.stdout == "1 out.bin precious\n"
    assert done.stderr == "tracekit: cannot write disk/out.bin: No space left on device\n"


def test_a_recording_on_a_full_disk_keeps_what_fitted(programs, on_small_disk):
    programs.run(FILL, **SMALL)
    script = f"""
        {shlex.join(TRACEKIT)} record trace.bin -o disk/out.bin --max-size 16MiB
        echo $? && cp disk/out.bin .
        """
    done = programs.run(on_small_disk("256k", ["sh", "-c", script]), quiet=False)
    assert done.stderr == "tracekit: cannot write disk/out.bin: No space left on device\n"
    trace = tracekit.read(programs.folder / "out.bin")
    kept = [mark.payload for mark in trace.marks()]
    assert done.stdout == f"wrote disk/out.bin: {len(kept):,} events\n1\n"
    assert kept == [mark.payload for mark in programs.read().marks()][: max(len(kept), 1000)]
    assert trace.warnings == []


def test_a_limit_on_file_size_is_an_error_and_not_a_signal(programs):
    code = f"""
        import resource
        {FILL}
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try: snapshot("copy.bin")
        except OSError as error: say(str(error))
        """
    assert "limit on file size" in programs.ask(code, **SMALL)
