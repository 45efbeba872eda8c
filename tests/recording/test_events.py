"""What an event carries, from the call to `tracekit.read`."""

import math

import pytest
from support.programs import by_name, spans_of

from tracekit.reading.format import hash_text


def payloads(programs, expressions):
    trace = programs.record(f"""
        import numpy as np
        for payload in {expressions}:
            mark(A, "m", payload=payload)
    """)
    return list(trace.marks())


def test_a_range_keeps_every_attribute(programs):
    pid = programs.ask("""
        begin(A, "detect", Level.HIGH, {"boxes": 12}, flow=7, color=0xFF102030, category="net")
        end(A, "detect", payload="done")
        say(os.getpid())
    """)
    (span,) = programs.read().spans()
    assert (span.channel, span.name, span.level, span.flow) == ("perception", "detect", 20, 7)
    assert (span.payload, span.end_payload) == ({"boxes": 12}, "done")
    assert (span.color, span.category) == (0xFF102030, "net")
    assert (span.pid, span.tid, span.thread) == (pid, pid, "MainThread")
    assert span.process == "program1.py"
    assert not (span.unfinished or span.truncated or span.ambiguous or span.error)


def test_a_span_takes_an_end_payload_for_one_exit(programs):
    first, second = spans_of(
        programs.record("""
            reused = span(A, "nms", payload=1, category=3)
            with reused as entered:
                entered.payload = 2.5
            with reused:
                pass
        """)
    )
    assert (first.payload, first.end_payload, first.category) == (1, 2.5, 3)
    assert (second.payload, second.end_payload) == (1, None)


def test_a_span_works_through_its_class_and_is_no_decorator(programs):
    (span,) = programs.record("""
        import contextlib
        with contextlib.suppress(KeyError), contextlib.ExitStack() as stack:
            stack.enter_context(span(A, "stacked")).payload = 1
            raise KeyError
        try:
            span(A, "misused")(print)
        except TypeError as error:
            assert "use traced()" in str(error)
        else:
            sys.exit(1)
    """).spans()
    assert (span.name, span.end_payload, span.error) == ("stacked", 1, "KeyError")


def test_payloads_keep_their_type_and_value(programs):
    values = [0, -(2**63), 2**63, 2**64 - 1, 0.1, True, "", "é", {}, {"a": 1, "b": "x", "c": False}]
    found = [mark.payload for mark in payloads(programs, values)]
    assert found == values
    assert list(map(type, found)) == list(map(type, values))


def test_numpy_scalars_are_numbers(programs):
    found = payloads(programs, "np.int8(-3), np.uint64(2**64 - 1), np.float32(0.5), np.bool_(True)")
    assert [repr(mark.payload) for mark in found] == ["-3", str(2**64 - 1), "0.5", "True"]


def test_odd_numbers_are_never_shown_wrong(programs):
    nan, infinity, huge, vast = payloads(programs, "np.nan, -np.inf, 10**30, 10**5000")
    assert math.isnan(nan.payload)
    assert (infinity.payload, huge.payload, vast.payload) == (-math.inf, str(10**30), "<int>")


def test_other_types_become_their_name_and_run_no_code(programs):
    hostile = "type('Odd', (), dict.fromkeys(['__str__', '__index__', '__float__'], die))()"
    found = payloads(programs, f"[1], np.zeros(3), {hostile}, {{'a': {{}}, 5: None}}")
    assert [mark.payload for mark in found] == [
        "<list>",
        "<ndarray>",
        "<Odd>",
        {"a": "<dict>", "5": "<NoneType>"},
    ]


def test_a_dict_keeps_eight_items(programs):
    whole, cut = payloads(programs, "[{str(i): i for i in range(n)} for n in (8, 9)]")
    assert whole.payload == cut.payload == {str(i): i for i in range(8)}
    assert (whole.truncated, cut.truncated) == (False, True)


@pytest.mark.parametrize(
    ("text", "recorded"),
    [
        ('a"b\nc|d', 'a"b\nc|d'),
        ("\udcff", "\ufffd"),
        ("a\0b", "a\0b"),
        ("\x1b", "\x1b"),
        ("caméra😀", "caméra😀"),
        ("", ""),
    ],
    ids=ascii,
)
def test_any_text_is_recorded(programs, text, recorded):
    (span,) = programs.record(f"""
        text = {text!a}
        begin(A, text, payload={{text: text}})
        end(A, text)
    """).spans()
    assert (span.name, span.payload, span.unfinished) == (recorded, {recorded: recorded}, False)


def test_long_text_is_cut_between_characters(programs):
    long, exact, after = spans_of(
        programs.record("""
            begin(A, "x" + "é" * 100_000, payload="é" * 100_000)
            end(A, "x" + "é" * 100_000)
            with span(A, "n" * 256, payload="p" * 256):
                pass
            with span(A, "next", payload=1):
                pass
        """)
    )
    assert (long.name, long.payload, long.truncated) == ("x" + "é" * 127, "é" * 128, True)
    assert (exact.name, exact.payload, exact.truncated) == ("n" * 256, "p" * 256, False)
    assert (after.name, after.payload, long.unfinished) == ("next", 1, False)


def test_flows_are_numbers_or_stable_hashes(programs):
    trace = programs.record("""
        for flow in 0, -1, 2**64 - 1, "req-é" * 100, 2**100:
            mark(A, "m", flow=flow)
    """)
    expected = [0, -1, 2**64 - 1, hash_text("req-é" * 100), hash_text(str(2**100))]
    assert [mark.flow for mark in trace.marks()] == expected


def test_a_range_without_a_flow_has_its_parents(programs):
    spans = by_name(
        programs.record("""
            with span(A, "outer", flow=4), span(B, "middle"), span(A, "inner"):
                pass
            with span(A, "later"):
                pass
        """)
    )
    assert [span.flow for span in spans.values()] == [4, 4, 4, None]


def test_threads_have_pythons_name_or_a_given_one(programs):
    trace = programs.record("""
        def renamed():
            mark(A, "before")
            name_thread('a"b\\nc|d')
        in_thread(lambda: mark(A, "plain"), name="camera")
        in_thread(renamed)
    """)
    assert [mark.thread for mark in trace.marks()] == ["camera", 'a"b\nc|d']


def test_a_channel_is_its_name(programs):
    trace = programs.record("""
        import pickle
        lidar = channel("lidar", color=0xFF000001)
        assert channel("lidar") is lidar is pickle.loads(pickle.dumps(lidar))
        assert channel("perception") is A and lidar.color == 0xFF000001
        mark(lidar, "sweep")
    """)
    assert [mark.channel for mark in trace.marks()] == ["lidar"]


def test_times_are_the_monotonic_clock_even_after_idling(programs):
    bounds = programs.ask("""
        bounds = []
        for pause in [0] * 20_000 + [0.00002, 0.0002, 0.002, 0.3] + [0] * 100:
            if pause:
                time.sleep(pause)
            before = time.monotonic_ns()
            mark(A, "m")
            bounds.append((before, time.monotonic_ns()))
        say(bounds)
    """)
    times = [mark.time_ns for mark in programs.read().marks()]
    for time, (before, after) in zip(times, bounds, strict=True):
        assert before - 10_000 <= time <= after + 10_000


def test_wall_time_is_kept(programs):
    before, after = programs.ask("t = time.time_ns(); mark(A, 'm'); say([t, time.time_ns()])")
    trace = programs.read()
    (mark,) = trace.marks()
    assert before - 10**6 <= mark.time_ns + trace.wall_offset_ns <= after + 10**6
