"""Each asyncio task has its own stack."""

import sys

import pytest
from support.programs import by_name, contains, spans_of


@pytest.mark.parametrize(
    "body",
    [
        "with span(A, 'job', payload=ms): await asyncio.sleep(ms / 1000)",
        "begin(A, 'job', payload=ms); await asyncio.sleep(ms / 1000); end(A, 'job')",
    ],
    ids=["span", "begin"],
)
def test_gathered_tasks_each_get_their_own_duration(programs, body):
    bounds = programs.ask(f"""
        import asyncio
        async def job(ms):
            before = time.monotonic_ns()
            {body}
            return time.monotonic_ns() - before
        async def main():
            say(await asyncio.gather(*map(job, (2, 4, 6, 8))))
        asyncio.run(main())
    """)
    spans = spans_of(programs.read())
    assert [span.payload for span in spans] == [2, 4, 6, 8]
    assert len({span.task for span in spans}) == 4
    for span, most in zip(spans, bounds, strict=True):
        assert span.payload * 1e6 - 20_000 <= span.duration_ns <= most + 20_000
        assert (span.scope, span.unfinished) == ("task", False)


def test_a_cancelled_tasks_begin_closes_when_the_task_ends(programs):
    trace = programs.record("""
        import asyncio
        async def hang():
            begin(A, "hung")
            await asyncio.Future()
        async def main():
            task = asyncio.create_task(hang())
            await asyncio.sleep(0)
            mark(A, "cancelling")
            task.cancel()
            await asyncio.wait([task])
            mark(A, "cancelled")
        asyncio.run(main())
    """)
    (hung,), (cancelling, cancelled) = trace.spans(), trace.marks()
    assert hung.unfinished and cancelling.time_ns < hung.end_ns < cancelled.time_ns


def test_a_task_cannot_end_its_parents_or_its_threads_range(programs):
    trace = programs.record("""
        import asyncio
        async def child():
            end(A)
        async def main():
            begin(A, "parent")
            await asyncio.create_task(child())
            mark(A, "after")
            end(A)
        begin(A, "thread")
        asyncio.run(main())
        end(A)
    """)
    spans = by_name(trace)
    assert contains(spans["thread"], spans["parent"])
    assert spans["parent"].end_ns > next(trace.marks()).time_ns
    assert trace.lost == {"unmatched_end": 1}


def test_async_ranges_take_the_flow_of_their_own_task(programs):
    trace = programs.record("""
        import asyncio
        async def job(number):
            with span(A, "job", flow=number):
                await asyncio.sleep(0)
                async_begin(B, "call", payload=number).end()
        async def main():
            await asyncio.gather(job(1), job(2))
        with span(A, "serve", flow=9):
            asyncio.run(main())
    """)
    assert [(s.payload, s.flow) for s in spans_of(trace) if s.name == "call"] == [(1, 1), (2, 2)]


def test_callbacks_and_worker_threads_are_outside_the_task(programs):
    spans = by_name(
        programs.record("""
            import asyncio, contextvars
            def work(name):
                with span(A, name):
                    pass
            async def main():
                with span(A, "task"):
                    asyncio.get_running_loop().call_soon(work, "callback")
                    await asyncio.to_thread(work, "worker")
                    contextvars.copy_context().run(work, "other context")
                    await asyncio.sleep(0)
            asyncio.run(main())
        """)
    )
    assert spans["callback"].task is spans["worker"].task is None
    assert spans["other context"].task == spans["task"].task is not None


@pytest.mark.skipif(
    sys.version_info < (3, 11), reason="create_task takes a context from Python 3.11"
)
def test_tasks_that_share_a_context_keep_their_own_stacks(programs):
    trace = programs.record("""
        import asyncio, contextvars
        async def job(name):
            begin(A, name)
            await asyncio.sleep(0)
            end(A, payload=name)
        async def main():
            context = contextvars.copy_context()
            await asyncio.gather(*(asyncio.create_task(job(n), context=context) for n in "ab"))
        asyncio.run(main())
    """)
    assert [(span.name, span.end_payload) for span in spans_of(trace)] == [("a", "a"), ("b", "b")]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_an_eager_task_has_its_own_stack_from_its_first_line(programs):
    trace = programs.record("""
        import asyncio
        async def job(name, waits):
            begin(A, name)
            if waits:
                await asyncio.sleep(0)
                end(A)
        async def main():
            asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
            begin(A, "main")
            await asyncio.gather(job("waits", True), job("leaks", False))
            await asyncio.sleep(0)
            end(A)
        asyncio.run(main())
    """)
    spans = by_name(trace)
    assert len({span.task for span in spans.values()}) == 3
    assert [name for name in spans if spans[name].unfinished] == ["leaks"]
    assert contains(spans["main"], spans["leaks"])


def test_a_task_that_is_dropped_while_pending_closes_its_ranges(programs):
    trace = programs.record("""
        import asyncio, gc
        async def hang():
            begin(A, "dropped")
            await asyncio.Future()
        async def main():
            asyncio.get_running_loop().set_exception_handler(lambda *_: None)
            asyncio.create_task(hang())
            await asyncio.sleep(0)
            gc.collect()
            mark(A, "collected")
        asyncio.run(main())
    """)
    (dropped,) = trace.spans()
    assert dropped.unfinished and dropped.end_ns < next(trace.marks()).time_ns
