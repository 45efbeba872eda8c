"""Captured ranges beside tracekit's own, and under the same controls."""

import json
import textwrap

import pytest
from support.programs import by_name, contains, hear, spans_of

pytest.importorskip("nvtx")


def with_nvtx(code):
    return "import asyncio, nvtx\n" + textwrap.dedent(code)


@pytest.mark.parametrize("backends", [None, "file,nvtx"])
def test_they_nest_and_nothing_is_recorded_twice(capture, backends):
    program = with_nvtx("""
        with span(A, "frame", flow=7), nvtx.annotate("model"), span(B, "inner"):
            mark(A, "own")
            counter(A, "depth").sample(1)
        begin(A, "begun")
        nvtx.push_range("pushed", domain="perception")
        end(A)
        nvtx.pop_range(domain="perception")
    """)
    trace = capture(program, TRACEKIT_BACKENDS=backends)
    spans = by_name(trace)
    assert list(spans) == ["frame", "model", "inner", "begun", "pushed"]
    assert contains(spans["frame"], spans["model"]) and contains(spans["model"], spans["inner"])
    assert spans["model"].flow == 7
    assert spans["begun"].end_ns < spans["pushed"].end_ns
    assert not any(span.unfinished for span in spans.values())
    assert (len(list(trace.marks())), len(list(trace.samples())), trace.lost) == (1, 1, {})


def test_each_task_pops_its_own(capture):
    program = with_nvtx("""
        async def serve(number, may_end):
            with span(A, f"request {number}", flow=number), nvtx.annotate(f"query {number}"):
                await may_end.wait()

        async def main():
            events = [asyncio.Event(), asyncio.Event()]
            tasks = [asyncio.create_task(serve(n, event)) for n, event in enumerate(events, 1)]
            await asyncio.sleep(0)
            for event, task in zip(events, tasks):
                event.set()
                await task

        with nvtx.annotate("loop"):
            asyncio.run(main())
    """)
    trace = capture(program)
    spans = by_name(trace)
    for number in (1, 2):
        request, query = spans[f"request {number}"], spans[f"query {number}"]
        assert contains(request, query) and contains(spans["loop"], request)
        assert (query.task, query.flow) == (request.task, number)
    assert trace.lost == {}


def test_they_reach_ftrace(capture, ftrace):
    program = with_nvtx("""
        with span(A, "frame"), nvtx.annotate("all reduce", domain="NCCL"):
            nvtx.mark("step")
    """)
    capture(program, **ftrace.variables())
    assert ftrace.markers() == ["B|perception.frame", "B|nccl.all reduce", "I|nvtx.step", "E", "E"]


def test_set_turns_a_domain_on_in_a_running_program(programs, capturing):
    program = with_nvtx("""
        for name in ("before", "after"):
            with nvtx.annotate(name, domain="NCCL"):
                say(name)
                input()
    """)
    process = programs.start(program, TRACEKIT_CHANNELS="-nccl", **capturing)
    hear(process)
    programs.tracekit("set", programs.file, "nccl")
    process.communicate("\n\n")
    trace = programs.read()
    assert ([span.name for span in spans_of(trace)], trace.lost) == (["after"], {})


def test_budgets_and_answers(programs, capture):
    program = with_nvtx("""
        for number in range(20):
            with nvtx.annotate("step", domain="Train"), nvtx.annotate("load"):
                time.sleep(0.1 if number == 7 else 0.002)
    """)
    trace = capture(program, TRACEKIT_BUDGETS="train.step=1ms")
    assert [span.overrun for span in spans_of(trace)] == [True, False] * 20
    assert (programs.folder / "trace.bin.overrun.1").exists()
    assert "step" in json.dumps(
        json.loads(programs.tracekit("stats", "trace.bin", "--json").stdout)
    )
    assert "load" in programs.tracekit("why", "trace.bin", "train.step").stdout
