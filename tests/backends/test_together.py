"""One program on the ring, NVTX and ftrace at once: each must hold the same ranges."""

import textwrap
from collections import Counter, defaultdict

import pytest
from support.programs import spans_of


def nest(steps):
    """From (stack, name) for a begin and (stack, None) for an end, the names as they close."""
    stacks, closed = defaultdict(list), []
    for stack, name in steps:
        if name is None:
            closed.append(stacks[stack].pop())
        else:
            stacks[stack].append(name)
    assert not any(stacks.values())
    return closed


def nvtx_steps(tool):
    for call in tool.calls("push", "pop", "start", "end"):
        stack = call["pid"], call["domain"], call.get("id", f"thread {call['tid']}")
        yield stack, f"{call['domain']}.{call['name']}" if "name" in call else None


def ftrace_steps(instance):
    for line in instance.lines():
        phase, pid, *rest = line.text.split("|")
        if phase in "BE":
            yield line.tid, rest[0] if phase == "B" else None
        elif phase in "SF":
            yield (pid, *rest), rest[0] if phase == "S" else None


@pytest.fixture
def record(programs, nvtx_tool, ftrace):
    def record(code):
        variables = nvtx_tool.variables() | ftrace.variables("file,nvtx,ftrace")
        return programs.record("import asyncio\n" + textwrap.dedent(code), **variables)

    return record


# Each gives the perception ranges in the order in which they must close.
SCENARIOS = {
    "nesting": (
        """
        with span(A, "outer"):
            begin(A, "inner"); end(A, "inner")
            async_begin(A, "async").end()
        """,
        "inner async outer",
    ),
    "exceptions, then a sibling": (
        """
        for error in (KeyError, KeyboardInterrupt, asyncio.CancelledError):
            try:
                with span(A, "failed"): begin(A, "skipped"); raise error
            except error: pass
        with span(A, "sibling"): pass
        """,
        "skipped failed " * 3 + "sibling",
    ),
    "the filter changes inside ranges": (
        """
        begin(A, "parent")
        disable(A); begin(A, "unseen"); enable(A)
        begin(A, "child"); begin(A, "filtered", Level.DEBUG); end(A); disable(A); end(A)
        enable(A); end(A)
        with span(A, "twice"): begin(A, "x"); end(A, "x"); end(A, "x")
        end(A)
        """,
        "child x twice parent",
    ),
    "tasks": (
        """
        async def work(turns):
            with span(A, f"span{turns}"):
                begin(A, f"begin{turns}")
                for _ in range(turns): await asyncio.sleep(0)
                end(A)
        async def main(): await asyncio.gather(work(2), work(1), work(3))
        with span(A, "loop"): asyncio.run(main())
        """,
        "begin1 span1 begin2 span2 begin3 span3 loop",
    ),
    "a task cancelled between begin and end": (
        """
        async def work(): begin(A, "cancelled"); await asyncio.Event().wait(); end(A)
        async def main():
            task = asyncio.create_task(work())
            await asyncio.sleep(0); task.cancel(); await asyncio.wait([task])
            with span(A, "after"): pass
        asyncio.run(main())
        """,
        "cancelled after",
    ),
    "an async range changes thread": (
        """
        def finish():
            with span(A, "there"): moving.end()
        with span(A, "here"): moving = async_begin(A, "moving"); in_thread(finish)
        """,
        "moving there here",
    ),
    "a thread and the process end with ranges open": (
        """
        thread = threading.Thread(target=begin, args=(A, "thread's"))
        thread.start()
        while os.path.exists(f"/proc/self/task/{thread.native_id}"): os.sched_yield()
        begin(A, "main's"); async_begin(A, "async")
        """,
        "thread's async main's",
    ),
    "a fork inside a range": (
        """
        with span(A, "parent"):
            child = os.fork()
            if child == 0:
                with span(A, "child"): pass
            else: os.wait()
        """,
        "child parent",
    ),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_same_ranges_close_in_the_same_order(record, nvtx_tool, ftrace, scenario):
    code, names = SCENARIOS[scenario]
    expected = [f"perception.{name}" for name in names.split()]
    spans = sorted(record(code).spans(), key=lambda span: span.end_ns)
    assert [f"{span.channel}.{span.name}" for span in spans] == expected
    assert nest(nvtx_steps(nvtx_tool)) == expected
    assert nest(ftrace_steps(ftrace)) == expected


def test_gathered_tasks_of_one_name_each_get_their_own_end(record, nvtx_tool, ftrace):
    record("""
        async def work(turns):
            with span(A, "same"):
                for _ in range(turns): await asyncio.sleep(0)
        async def main(): await asyncio.gather(work(2), work(3), work(1))
        asyncio.run(main())
    """)
    order = [1, 2, 3, 3, 1, 2]
    assert [call["id"] for call in nvtx_tool.calls("start", "end", "push")] == order
    assert ftrace.markers() == [
        f"{phase}|perception.same|{n}" for phase, n in zip("SSSFFF", order, strict=True)
    ]


def test_generators_that_cross_are_split_only_where_there_is_a_stack(record, nvtx_tool, ftrace):
    trace = record("""
        def steps(name):
            with span(A, name): yield
        a, b = steps("a"), steps("b")
        next(a); next(b); next(a, None); next(b, None)
    """)
    a, b = spans_of(trace)
    assert a.start_ns < b.start_ns < a.end_ns < b.end_ns
    pieces = ["perception.b", "perception.a", "perception.b"]
    assert nest(nvtx_steps(nvtx_tool)) == nest(ftrace_steps(ftrace)) == pieces
    assert trace.lost == {"split": 1}


def test_stacks_stay_balanced_past_the_depth_limit_and_across_a_shutdown(record, nvtx_tool, ftrace):
    record("""
        for _ in range(258): begin(A, "deep")
        for _ in range(258): end(A)
        began, stopped = threading.Event(), threading.Event()
        def work():
            with span(A, "across"): began.set(); stopped.wait()
        thread = threading.Thread(target=work)
        thread.start(); began.wait(); shutdown(); stopped.set(); thread.join()
    """)
    closed = nest(nvtx_steps(nvtx_tool))
    assert closed == nest(ftrace_steps(ftrace))
    assert closed[-1] == "perception.across"


@pytest.mark.parametrize("seed", range(3))
def test_random_calls_keep_every_stack_balanced(record, nvtx_tool, ftrace, seed):
    trace = record(f"""
        import random
        def work(seed):
            choose = random.Random(seed).choice
            spans, handles = [], []
            for step in range(600):
                on, name = choose([A, B]), choose("abc")
                level = choose([Level.INFO, Level.DEBUG])
                action = choose("begin end span exit async finish enable".split())
                if action == "begin": begin(on, name, level)
                if action == "end": end(on, choose([name, None]))
                if action == "span": spans.append(span(on, name, level)); spans[-1].__enter__()
                if action == "exit" and spans:
                    spans.pop(choose(range(len(spans)))).__exit__(None, None, None)
                if action == "async": handles.append(async_begin(on, name, level))
                if action == "finish" and handles: handles.pop(0).end()
                if action == "enable": enable(on, choose([Level.OFF, Level.INFO, Level.DEBUG]))
        work({seed})
    """)
    ranges = Counter(f"{span.channel}.{span.name}" for span in trace.spans())
    assert ranges.total() > 50 and trace.lost["split"] > 0
    # A split gives a backend one more piece, and ftrace's one stack splits wherever NVTX's do.
    in_nvtx, in_ftrace = Counter(nest(nvtx_steps(nvtx_tool))), Counter(nest(ftrace_steps(ftrace)))
    assert ranges <= in_nvtx <= in_ftrace
    assert in_ftrace.total() == ranges.total() + trace.lost["split"]


def test_no_name_breaks_a_call_or_forges_a_line(record, nvtx_tool, ftrace):
    # The name, what NVTX gets, and what ftrace gets.
    names = [
        ('a"b\nc|d', 'a"b\nc|d', 'a"b?c?d'),
        ("x\r\nE|1", "x\r\nE|1", "x??E?1"),
        ("a\0b", "a?b", "a?b"),
        ("\x1b[2J\x7f\x9b", "\x1b[2J\x7f\x9b", "?[2J???"),
        ("caméra😀 %s%n", "caméra😀 %s%n", "caméra😀 %s%n"),
        ("", "", ""),
    ]
    record(f"""
        for name in {[name for name, _, _ in names]!r} + ["\\udcff", "x" + "é" * 100_000]:
            name_thread(name)
            with span(A, name, payload={{name: name}}, category=name): mark(A, name)
            async_begin(A, name).end()
            counter(A, name).sample(1)
    """)
    surrogate = nvtx_tool.calls("push")[-2]["name"]
    assert set(surrogate) <= set("?\N{REPLACEMENT CHARACTER}")
    names += [(None, surrogate, surrogate), (None, "x" + "é" * 127, "x" + "é" * 127)]
    for kind in ("push", "mark", "start", "register_counter"):
        assert [call["name"] for call in nvtx_tool.calls(kind)] == [name for _, name, _ in names]
    lines = ("B|{}", "I|{}", "E", "S|{}|{}", "F|{}|{}", "C|{}|1")
    assert ftrace.markers() == [
        line.format(f"perception.{name}", n)
        for n, (_, _, name) in enumerate(names, 1)
        for line in lines
    ]
    assert sum(not line.startswith("#") for line in ftrace.text().splitlines()) == 6 * len(names)


def test_ftrace_that_is_off_costs_the_others_nothing(record, nvtx_tool, ftrace):
    ftrace.set("tracing_on", 0)
    trace = record("with span(A, 'a'): pass")
    assert [span.name for span in trace.spans()] == ["a"]
    assert nvtx_tool.events() == ["push perception.a", "pop perception"]
    assert (ftrace.markers(), trace.lost) == ([], {"backend_failed": 2})
