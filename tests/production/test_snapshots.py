import os
import signal
import stat

import pytest
from support.programs import hear

import tracekit

FLOOD = r"""
#include <pthread.h>
#include <stdio.h>
#include <tracekit.h>
static void *flood(void *name) {
    tk_attrs attrs = TK_ATTRS_INIT;
    tk_begin(TK_CHANNEL_COMM, "outer");
    for (uint64_t number = 0;; number++) {
        attrs.payload = tk_u64(number);
        tk_begin_with(TK_CHANNEL_COMM, name, &attrs);
        tk_end(TK_CHANNEL_COMM, name);
        if (number == 50000) puts("0"), fflush(stdout);
    }
    return NULL;
}
int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, flood, "a");
    flood("b");
}
"""


def test_a_snapshot_reads_like_its_ring(programs, cli):
    ring = programs.record(
        """
        begin(A, "open")
        end(B)
        for number in range(9000):
            with span(B, "work", payload=number): counter(A, "n").sample(number)
        snapshot("function.bin")
        die()
        """,
        returncode=-signal.SIGKILL,
        TRACEKIT_FILE_SIZE="256KiB",
    )
    assert "wrote command.bin" in cli("snapshot", "trace.bin", "-o", "command.bin").out
    cli("snapshot", "function.bin", "-o", "twice.bin")
    for name in ("function.bin", "command.bin", "twice.bin"):
        copy = tracekit.read(name)
        assert list(copy.events())[1:] == list(ring.events())[1:]
        assert [span.name for span in copy.open_spans()] == ["open"]
        assert (copy.lost, copy.warnings) == (ring.lost, [])
        assert copy.complete_from_ns == ring.complete_from_ns
    assert cli("dump", "command.bin", "-o", "-").out.count('"work"') > 500


def test_last_keeps_the_window_and_what_is_open(programs, service, cli):
    service(
        """
        begin(A, "open")
        begin(B, "long")
        for number in range(40_000): mark(B, "tick", payload=number)
        end(B)
        """
    )
    ring = programs.read()
    ticks = list(ring.marks())
    cli(
        "snapshot",
        "trace.bin",
        "-o",
        "end.bin",
        "--last",
        f"{ring.newest_ns - ticks[-999].time_ns + 1} NS",
    )
    copy = tracekit.read("end.bin")
    assert list(copy.marks())[-999:] == ticks[-999:]
    assert len(list(copy.marks())) <= 1000
    opened, long = copy.spans()
    assert (opened.name, opened.unfinished) == ("open", True)
    assert long == list(ring.spans())[1]
    assert os.stat("end.bin").st_blocks * 512 < 200_000


def test_snapshots_under_a_flood_are_whole_and_account_for_every_event(programs, cli):
    process = programs.start([programs.compile(FLOOD)], TRACEKIT_FILE_SIZE="1MiB")
    hear(process), hear(process)
    for _ in range(10):
        cli("snapshot", "trace.bin", "-o", "copy.bin")
        copy = tracekit.read("copy.bin")
        assert copy.warnings == []
        assert copy.lost.keys() == {"overwritten"}
        assert [span.name for span in copy.open_spans()][:2] == ["outer", "outer"]
        recent = [span for span in copy.spans() if span.start_ns > copy.complete_from_ns]
        for name in "ab":
            numbers = [span.payload for span in recent if span.name == name]
            assert numbers == [numbers[0] + step for step in range(len(numbers))]


def test_a_c_program_takes_its_own(programs):
    source = """
        #include <tracekit.h>
        int main(void) {
            tk_error error;
            tk_mark(TK_CHANNEL_COMM, "kept");
            int result = tk_snapshot("copy.bin", 0, &error);
            tk_mark(TK_CHANNEL_COMM, "later");
            return result || tk_snapshot("trace.bin", 0, &error) == 0;
        }
        """
    programs.run([programs.compile(source)])
    assert [mark.name for mark in tracekit.read(programs.folder / "copy.bin").marks()] == ["kept"]


@pytest.mark.parametrize(("file", "mode"), [("trace.bin", 0o640), (None, 0o600)])
def test_a_copy_is_as_private_as_its_ring(programs, file, mode):
    code = "subscribe(len); mark(A, 'kept'); snapshot('copy.bin')"
    programs.run(code, TRACEKIT_FILE=file, TRACEKIT_FILE_MODE="0640")
    copy = programs.folder / "copy.bin"
    assert stat.S_IMODE(copy.stat().st_mode) == mode
    assert [mark.name for mark in tracekit.read(copy).marks()] == ["kept"]


def test_the_function_names_its_faults(programs):
    errors = programs.ask(
        """
        errors = []
        def attempt(*arguments):
            try: snapshot(*arguments)
            except (OSError, ValueError) as error: errors.append(f"{type(error).__name__}: {error}")
        attempt("copy.bin")
        configure(file="trace.bin")
        attempt("trace.bin")
        attempt("copy.bin", -1)
        attempt("")
        say(errors)
        """,
        TRACEKIT_FILE=None,
    )
    expected = ["OSError: this process has no ring", "being copied", "ValueError", "cannot write"]
    assert [words in error for words, error in zip(expected, errors, strict=True)] == [True] * 4
    assert [path.name for path in programs.folder.glob("*.[bt]*")] == ["trace.bin"]


@pytest.mark.parametrize("place", [0, 64], ids=["first slot", "later slot"])
def test_damage_in_the_ring_shows_in_the_copy(programs, cli, place):
    header = programs.record("for _ in range(1000): mark(A, 'tick')").files[0].header
    with programs.file.open("r+b") as file:
        file.seek(header.chunks_offset + header.chunk_size + place)
        file.write(b"\xff" * 32)
    cli("snapshot", "trace.bin", "-o", "copy.bin")
    ring, copy = programs.read(), tracekit.read("copy.bin")
    assert copy.lost == ring.lost != {}
    assert list(copy.marks()) == list(ring.marks())


def test_a_chunk_caught_just_after_its_claim_is_neither_damage_nor_old_events(programs, cli):
    ring = programs.record("for _ in range(1000): mark(A, 'tick')")
    header = ring.files[0].header
    ticket = header.chunk_count + 1
    with programs.file.open("r+b") as file:
        for offset, word in ((512, ticket), (header.states_offset, ticket << 16 | 1)):
            file.seek(offset)
            file.write(word.to_bytes(8, "little"))
    cli("snapshot", "trace.bin", "-o", "copy.bin")
    copy = tracekit.read("copy.bin")
    assert copy.warnings == []
    assert 700 < len(list(copy.marks())) < 800


def test_a_link_is_written_through(programs, cli):
    programs.run("mark(A, 'kept')")
    (programs.folder / "copy.bin").touch()
    os.symlink("copy.bin", "link")
    cli("snapshot", "trace.bin", "-o", "link")
    assert [mark.name for mark in tracekit.read("copy.bin").marks()] == ["kept"]
    os.unlink("copy.bin")
    assert "cannot follow" in cli("snapshot", "trace.bin", "-o", "link", returncode=1).err
    assert os.path.islink("link")
