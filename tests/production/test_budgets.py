import pytest

import tracekit

SMALL = {"TRACEKIT_FILE_SIZE": "256KiB"}
HELPERS = """
def late(name="frame", channel=A, **attrs):
    with span(channel, name, **attrs): time.sleep(0.002)
def copies(): return sorted(name for name in os.listdir() if ".overrun." in name)
def let_ten_seconds_pass():
    with open(os.environ["TRACEKIT_FILE"], "r+b") as ring:
        ring.seek(544)
        last = int.from_bytes(ring.read(8), "little")
        ring.seek(544)
        ring.write((last - 10**10).to_bytes(8, "little"))
if True:"""


def overruns(trace):
    return [span.name for span in trace.spans() if span.overrun]


def test_an_overrun_is_marked_and_its_history_kept_by_another_thread(programs, status):
    written = programs.ask(
        HELPERS
        + """
        def written(): return int(open("/proc/thread-self/io").read().split()[3])
        budget(A, "frame", 0.001)
        budget(A, "roomy", 3600)
        mark(A, "history")
        late("roomy"), late("other"), late("frame", B)
        before = written()
        late(flow=7)
        by_this_thread = written() - before
        while not copies(): time.sleep(0.001)
        for _ in range(20_000): mark(A, "filler")
        say(by_this_thread)
        """,
        **SMALL,
    )
    assert written == 0
    assert status()["overrun_copies"] == ["trace.bin.overrun.1"]
    assert overruns(programs.read()) == []
    copy = tracekit.read("trace.bin.overrun.1")
    [span] = [span for span in copy.spans() if span.overrun]
    history, overrun = copy.marks()
    assert (history.name, overrun.name, overrun.flow) == ("history", "overrun", 7)
    assert overrun.payload == {"took_ns": span.duration_ns, "budget_ns": 10**6, "range": "frame"}


def test_a_ring_is_copied_at_most_every_ten_seconds_and_five_are_kept(programs):
    (programs.folder / "trace.bin.overrun.1").write_text("not ours")
    copies = programs.ask(
        HELPERS
        + """
        for _ in range(8):
            late(), flush(), late(), flush()
            if os.fork() == 0:
                late(), flush(), os._exit(0)
            os.wait()
            let_ten_seconds_pass()
        say(copies())
        """,
        TRACEKIT_BUDGETS="perception.frame=1ms",
        PYTHONWARNINGS="ignore",
        **SMALL,
    )
    assert copies == [f"trace.bin.overrun.{number}" for number in (1, 5, 6, 7, 8, 9)]
    assert overruns(programs.read()) == ["frame"] * 24


def test_every_sort_of_finished_range_has_its_budget(programs):
    trace = programs.record(
        """
        import asyncio
        for name in "begin traced async task unfinished filtered".split(): budget(A, name, 1e-4)
        pause = lambda: time.sleep(0.001)
        begin(A, "begin"); pause(); end(A)
        traced(A, "traced")(pause)()
        handle = async_begin(A, "async"); pause(); in_thread(handle.end)
        @traced(A, "task")
        async def task(): pause()
        asyncio.run(task())
        with span(A, "filtered", Level.DEBUG): pause()
        begin(A, "unfinished"); pause()
        """,
        **SMALL,
    )
    assert overruns(trace) == ["begin", "traced", "async", "task"]
    assert [mark.payload["range"] for mark in trace.marks()] == overruns(trace)


def test_a_call_wins_over_the_variable_and_none_removes(programs):
    trace = programs.record(
        HELPERS
        + """
        budget(A, "relaxed", 3600)
        late("relaxed"), late("Model.Forward"), late("removed")
        budget(A, "removed", None)
        late("removed")
        configure(budgets={"planning.plan": 0.001})
        late("Model.Forward"), late("plan", B)
        """,
        TRACEKIT_BUDGETS=" Perception.model.forward = 1 MS,,"
        "perception.relaxed=1us,perception.removed=1us",
        **SMALL,
    )
    assert overruns(trace) == ["Model.Forward", "removed", "plan"]


def test_a_bad_item_is_named_and_the_others_apply(programs):
    budgets = "frame=1ms,perception.frame=1ms"
    done = programs.run(HELPERS + " late()", quiet=False, TRACEKIT_BUDGETS=budgets, **SMALL)
    assert done.stderr.startswith("tracekit: TRACEKIT_BUDGETS: 'frame=1ms' is not a budget")
    assert overruns(programs.read()) == ["frame"]


def test_bad_calls_raise(programs):
    code = """
        def outcome(call):
            try: call()
            except Exception as error: return type(error).__name__
        bad = [-1, float("nan"), float("inf"), "33ms"]
        say([outcome(lambda: budget(A, "frame", seconds)) for seconds in bad] + [
            outcome(lambda: configure(budgets="perception.frame=33")),
            outcome(lambda: [budget(A, str(number), 1) for number in range(257)]),
        ])
        """
    assert programs.ask(code) == ["ValueError"] * 3 + ["TypeError"] + ["ValueError"] * 2


def test_a_c_program_that_exits_at_once_still_keeps_its_copy(programs):
    source = """
        #include <tracekit.h>
        #include <unistd.h>
        int main(void) {
            if (tk_budget(TK_CHANNEL_PIPELINE, "frame", 0.001, NULL)) return 1;
            tk_begin(TK_CHANNEL_PIPELINE, "frame");
            usleep(2000);
            tk_end(TK_CHANNEL_PIPELINE, "frame");
        }
        """
    programs.run([programs.compile(source)])
    assert overruns(tracekit.read(programs.folder / "trace.bin.overrun.1")) == ["frame"]


@pytest.mark.parametrize(("disk", "copies"), [("1024k", 1), ("1020k", 0)])
def test_a_copy_leaves_two_rings_room_or_is_skipped(programs, on_small_disk, disk, copies):
    code = """
        os.chdir("disk")
        late(), flush()
        say([len(copies()), status()["lost"], list(status()["problems"])])
        """
    answer = programs.ask(
        on_small_disk(disk, programs.script(HELPERS + code)),
        TRACEKIT_FILE="disk/trace.bin",
        TRACEKIT_BUDGETS="perception.frame=1ms",
        **SMALL,
    )
    assert answer == ([1, {}, []] if copies else [0, {"overrun_copy_skipped": 1}, ["budgets"]])
