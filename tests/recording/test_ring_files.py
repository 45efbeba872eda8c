"""Making, joining and rotating the file."""

import os
import struct

import pytest
from support.programs import hear, tell

import tracekit


def marks(path):
    return [mark.name for mark in tracekit.read(path).marks()]


def runs(programs):
    return {path.name: marks(path) for path in programs.folder.glob("trace.bin*")}


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        (None, {"trace.bin": ["3"], "trace.bin.1": ["2"], "trace.bin.2": ["1"]}),
        (1, {"trace.bin": ["3"], "trace.bin.1": ["2"]}),
        (0, {"trace.bin": ["3"]}),
    ],
)
def test_each_run_moves_the_last_aside(programs, keep, expected):
    for run in range(4):
        programs.run(f"mark(A, '{run}')", TRACEKIT_FILE_KEEP=keep)
    assert runs(programs) == expected


def test_runs_with_no_events_push_nothing_out(programs):
    programs.run("mark(A, 'crash'); die()", returncode=-9)
    for _ in range(3):
        programs.run("mark(A, 'filtered', Level.VERBOSE)")
    assert runs(programs) == {"trace.bin": [], "trace.bin.1": ["crash"]}


def test_a_live_ring_is_joined_at_its_own_size(programs):
    first = programs.start("mark(A, 'first'); say(0); input()", TRACEKIT_FILE_SIZE="1MiB")
    hear(first)
    programs.run("mark(A, 'second')", TRACEKIT_FILE_SIZE="8MiB")
    assert runs(programs) == {"trace.bin": ["first", "second"]}
    assert programs.file.stat().st_size == 1 << 20


def test_processes_that_start_at_once_share_one_ring(programs):
    programs.run("mark(A, 'old')")
    code = "say(0); input(); mark(A, 'new'); say(0); input()"
    processes = [programs.start(code) for _ in range(8)]
    for step in hear, tell, hear:
        for process in processes:
            step(process)
    assert runs(programs) == {"trace.bin": ["new"] * 8, "trace.bin.1": ["old"]}


def test_a_file_that_is_no_trace_is_left_alone(programs):
    programs.file.write_text("thesis")
    done = programs.run("mark(A, 'x'); mark(A, 'y'); say(status())", quiet=False)
    (line,) = done.stderr.splitlines()
    assert str(programs.file) in line and "is not a trace" in line
    assert "is not a trace" in done.stdout and programs.file.read_text() == "thesis"


def test_rotation_steps_round_a_file_that_is_no_trace(programs):
    stranger = programs.folder / "trace.bin.1"
    stranger.write_text("thesis")
    programs.run("mark(A, 'first')")
    programs.run("mark(A, 'second')")
    assert (stranger.read_text(), marks(programs.folder / "trace.bin.2")) == ("thesis", ["first"])


def test_an_empty_file_is_used(programs):
    programs.file.touch()
    programs.run("mark(A, 'x')")
    assert runs(programs) == {"trace.bin": ["x"]}


def test_another_versions_file_is_kept_and_not_joined(programs):
    programs.run("mark(A, 'old')", TRACEKIT_RUN="one")
    with programs.file.open("r+b") as file:
        file.seek(8)
        file.write(struct.pack("<H", 2))
    future = programs.file.read_bytes()
    programs.run("mark(A, 'new')", TRACEKIT_RUN="one")
    assert marks(programs.file) == ["new"]
    assert (programs.folder / "trace.bin.1").read_bytes() == future


@pytest.mark.parametrize("path", ["missing/trace.bin", ".", "fifo"])
def test_an_unusable_path_warns_once_and_raises_in_configure(programs, path):
    os.mkfifo(programs.folder / "fifo")
    done = programs.run(
        f"""
        mark(A, "x"); in_thread(lambda: mark(A, "y"))
        try:
            configure(file={path!r})
        except ValueError as error:
            print(error)
        """,
        quiet=False,
        TRACEKIT_FILE=path,
    )
    (line,) = done.stderr.splitlines()
    assert "set TRACEKIT_FILE" in line and line.endswith(done.stdout.strip())


def test_with_too_little_room_a_smaller_ring_is_made(programs):
    done = programs.run(
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2); mark(A, 'x')",
        quiet=False,
    )
    assert "no room for a ring of 16384 KiB, so it has 1024 KiB" in done.stderr
    assert marks(programs.file) == ["x"]


def test_a_daemon_that_closes_every_descriptor_still_records_and_is_alive(programs):
    daemon = programs.start("""
        mark(A, "before")
        os.closerange(3, 1000)
        innocent = open("innocent", "w")
        mark(A, "after"); flush(); say(0); input()
    """)
    hear(daemon)
    programs.run("mark(A, 'joined')")
    assert runs(programs) == {"trace.bin": ["before", "after", "joined"]}
    assert (programs.folder / "innocent").read_text() == ""
