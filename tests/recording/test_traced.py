"""The decorator leaves what it decorates as it was."""

import pytest
from support.programs import by_name, spans_of

CALLABLES = '''
    import functools, inspect, pickle, cloudpickle

    @traced(A)
    def function(x, y=2):
        """Adds."""
        return x + y

    @traced(A)
    @functools.lru_cache
    def cached(x):
        return x * 2

    class Model:
        @traced(A)
        def method(self, x): return x
        @traced(A)
        @classmethod
        def above(cls, x): return cls.__name__
        @classmethod
        @traced(A)
        def below(cls, x): return cls.__name__
        @traced(A)
        @staticmethod
        def static(x): return x
        @traced(A)
        @functools.lru_cache
        def remembered(self, x): return x

    bound = traced(A, "bound", Level.HIGH, category="c")(functools.partial(pow, 2))
    model = Model()
    calls = [function, cached, model.method, Model.above, model.below, model.static]
    calls += [model.remembered, bound]
    for copy in lambda f: f, *(lambda f, p=p: p.loads(p.dumps(f)) for p in (pickle, cloudpickle)):
        assert [copy(call)(3) for call in calls] == [5, 6, 3, "Model", "Model", 3, 3, 8]

    assert (function.__name__, function.__doc__, cached.__name__) == ("function", "Adds.", "cached")
    assert str(inspect.signature(function)) == "(x, y=2)"
    assert str(inspect.signature(model.method)) == str(inspect.signature(cached)) == "(x)"
    assert cached.cache_info().hits == 2
'''
NAMES = "function cached Model.method Model.above Model.below Model.static Model.remembered bound"


def test_every_kind_of_callable_is_traced_and_pickles(programs):
    trace = programs.record(CALLABLES)
    assert [span.name for span in spans_of(trace)] == NAMES.split() * 3


def test_every_kind_of_callable_works_with_tracing_off(programs):
    programs.run(CALLABLES, TRACEKIT_FILE=None)
    assert not programs.file.exists()


def test_a_cloudpickled_closure_traces_in_another_process(programs):
    programs.run("""
        import cloudpickle
        closure = traced(channel("lidar"), "sweep")(lambda: 7)
        open("closure", "wb").write(cloudpickle.dumps(closure))
    """)
    trace = programs.record("import pickle; assert pickle.load(open('closure', 'rb'))() == 7")
    assert [(span.channel, span.name) for span in trace.spans()] == [("lidar", "sweep")]


def test_resumable_functions_are_timed_from_first_resume_to_finish(programs):
    trace = programs.record("""
        import asyncio, inspect
        @traced(A)
        async def coroutine():
            await asyncio.sleep(0)
            mark(A, "coroutine")
            return 1
        @traced(A)
        def generator():
            yield 1
            mark(A, "generator")
            return 2
        @traced(A)
        async def stream():
            yield 1
            mark(A, "stream")
        assert inspect.iscoroutinefunction(coroutine) and inspect.isgeneratorfunction(generator)
        assert inspect.isasyncgenfunction(stream)
        async def main():
            made = coroutine(), generator(), stream()
            mark(A, "made")
            assert await made[0] == 1 and list(made[1]) == [x async for x in made[2]] == [1]
        asyncio.run(main())
    """)
    made, *marks = trace.marks()
    spans = by_name(trace)
    for mark in marks:
        assert made.time_ns < spans[mark.name].start_ns < mark.time_ns < spans[mark.name].end_ns
    assert [span.scope for span in spans.values()] == ["task", "async", "async"]


@pytest.mark.parametrize("is_async", [False, True])
def test_send_throw_and_close_reach_the_generator(programs, is_async):
    define, wait, a = ("async def", "await", "a") if is_async else ("def", "", "")
    trace = programs.record(f"""
        import asyncio
        closed = []
        @traced(A)
        {define} echo():
            value = None
            try:
                while True:
                    try:
                        value = yield value
                    except KeyError:
                        value = "caught"
            finally:
                closed.append(True)
        async def main():
            first, second = echo(), echo()
            ({wait} first.{a}send(None), {wait} second.{a}send(None))
            assert ({wait} first.{a}send(5), {wait} first.{a}throw(KeyError())) == (5, "caught")
            ({wait} first.{a}close())
            try:
                ({wait} second.{a}throw(ValueError()))
            except ValueError:
                assert closed == [True, True]
        asyncio.run(main())
    """)
    found = [(span.error, span.unfinished) for span in spans_of(trace)]
    assert found == [(None, False), ("ValueError", False)]


def test_an_abandoned_async_generator_is_closed_once_by_its_loop(programs):
    (span,) = programs.record("""
        import asyncio
        steps = []
        @traced(A)
        async def stream():
            try:
                yield 1
            finally:
                await asyncio.sleep(0)
                steps.append("cleaned")
        async def main():
            global kept
            kept = stream()
            await anext(kept)
        asyncio.run(main())
        assert steps == ["cleaned"]
    """).spans()
    assert (span.error, span.unfinished) == (None, False)
