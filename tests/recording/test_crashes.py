"""What a process leaves behind when it really dies."""

import signal

import pytest
from support.programs import hear, spans_of

import tracekit

DEATHS = {
    "die()": -signal.SIGKILL,
    "import ctypes; ctypes.string_at(0)": -signal.SIGSEGV,
    "os.abort()": -signal.SIGABRT,
    "os._exit(3)": 3,
    "os.execv('/bin/true', ['true'])": 0,
}


@pytest.mark.parametrize("death", DEATHS)
def test_every_range_survives_the_death_and_the_restart(programs, death):
    programs.run(
        f"""
        import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in range(100):
            with span(A, "done", payload=number):
                pass
        begin(A, "dying", payload="here")
        {death}
        """,
        returncode=DEATHS[death],
    )
    evidence = programs.file.read_bytes()
    programs.run("mark(A, 'restarted')")
    earlier = programs.folder / "trace.bin.1"
    assert earlier.read_bytes() == evidence
    found = [(span.payload, span.unfinished) for span in spans_of(tracekit.read(earlier))]
    assert found == [(number, False) for number in range(100)] + [("here", True)]


def test_a_stopped_process_shows_what_it_has_open(programs):
    process = programs.start("""
        import asyncio
        async def handle():
            with span(A, "task"):
                say(0); input()
        async_begin(A, "async")
        with span(A, "thread"):
            asyncio.run(handle())
    """)
    hear(process)
    process.send_signal(signal.SIGSTOP)
    assert [span.name for span in programs.read().open_spans()] == ["async", "thread", "task"]
