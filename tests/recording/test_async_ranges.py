"""Ranges that belong to no stack."""

from support.programs import by_name, contains, spans_of


def test_one_thread_begins_and_another_ends(programs):
    trace = programs.record("""
        def finish():
            with span(A, "there"):
                async_end(A, "named", id="req-1", payload="bye")
                handle.end(2)
                mark(A, "ended")
        with span(A, "here"):
            async_begin(A, "named", id="req-1")
            handle = async_begin(A, "handled", payload=1)
            in_thread(finish)
    """)
    spans, (ended,) = by_name(trace), trace.marks()
    assert (spans["named"].end_payload, spans["handled"].end_payload) == ("bye", 2)
    assert spans["named"].tid == spans["here"].tid != spans["there"].tid
    assert spans["handled"].end_ns < ended.time_ns < spans["there"].end_ns
    assert contains(spans["here"], spans["there"])
    assert not trace.lost and not any(span.unfinished for span in spans.values())


def test_a_handle_ends_only_its_own_range_and_only_once(programs):
    trace = programs.record("""
        first = async_begin(A, "x", id=1)
        second = async_begin(A, "x", id=1)
        first.end("late")
        second.end("own")
        second.end("again")
    """)
    found = [(span.unfinished, span.end_payload) for span in spans_of(trace)]
    assert found == [(True, None), (False, "own")]
    assert trace.lost == {"unmatched_end": 2}


def test_handles_are_never_ambiguous_but_names_may_be(programs):
    trace = programs.record("""
        for handle in [async_begin(A, "handled") for _ in range(2)]:
            handle.end()
        for call in async_begin, async_begin, async_end, async_end, async_begin, async_end:
            call(A, "named")
    """)
    assert [span.ambiguous for span in spans_of(trace)] == [False, False, True, True, False]


def test_a_with_block_ends_an_async_range(programs):
    (span,) = programs.record("""
        import contextlib
        with contextlib.suppress(KeyError), async_begin(A, "x"):
            raise KeyError
    """).spans()
    assert (span.scope, span.error, span.unfinished) == ("async", "KeyError", False)


def test_a_shared_range_ends_in_another_process(programs):
    programs.run(
        """
        for id in 1, 2, 3:
            async_begin(A, "job", Level.HIGH, payload=id, id=id, shared=True)
        """,
        TRACEKIT_RUN="one",
    )
    trace = programs.record(
        """
        async_end(A, "job", payload="two", id=2, shared=True)
        async_end(A, "job", payload="one", id=1, shared=True)
        """,
        TRACEKIT_RUN="one",
        TRACEKIT_LEVEL="critical",
    )
    found = [(span.payload, span.end_payload, span.unfinished) for span in spans_of(trace)]
    assert found == [(1, "one", False), (2, "two", False), (3, None, True)]
