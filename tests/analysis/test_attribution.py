"""The arithmetic under `why`, on random input, against slow and plain versions of it."""

import random

import numpy as np
import pytest
from support.answers import ask, run
from support.synthetic import Ring

import tracekit
from tracekit.analysis.attribution import Use, attribute
from tracekit.analysis.table import load_ranges
from tracekit.reading.format import Flag, Scope


def grow(thread, chance, start, end, owners, depth=0):
    """Random nested ranges. `owners` gets the innermost name at each nanosecond."""
    while start < end - 3 and depth < 5:
        first = chance.randrange(start + 1, end - 1)
        start = chance.randrange(first + 1, end)
        name = f"n{chance.randrange(6)}"
        owners[first:start] = [name] * (start - first)
        with thread.span(name, first, start):
            grow(thread, chance, first, start, owners, depth + 1)


@pytest.mark.parametrize("seed", range(10))
def test_each_nanosecond_goes_to_the_innermost_range_or_a_collection(tmp_path, seed):
    chance, ring = random.Random(seed), Ring()
    process = ring.process()
    main, other = process.thread(1), process.thread(2)
    owners = ["frame"] * 9000
    for start in range(1000, 9000, 1000):
        with main.span("frame", start, start + 900):
            grow(main, chance, start, start + 900, owners)
    times = sorted(chance.sample(range(1, 9000), 16))
    for start, end in zip(times[::2], times[1::2], strict=True):
        other.range("gc", start, end, channel="runtime")
        owners[start:end] = ["gc"] * (end - start)

    ranges = load_ranges(tracekit.read(ring.write(tmp_path / "t.bin")))
    roots = np.flatnonzero(ranges.names.name[ranges.name] == "frame")
    _, pieces = attribute(ranges, roots, np.zeros(8, bool))
    names = np.where(pieces.use == Use.GC, "gc", ranges.names.name[ranges.name[pieces.row]])
    for instance, start in enumerate(range(1000, 9000, 1000)):
        for name in set(owners):
            found = pieces.ns[(pieces.instance == instance) & (names == name)].sum()
            assert found == owners[start : start + 900].count(name)


@pytest.mark.parametrize("seed", range(25))
def test_shares_add_up_in_any_tangle_of_ranges(tmp_path, seed):
    chance, ring = random.Random(seed), Ring()
    processes = [ring.process(pid=pid) for pid in (1, 2)]
    threads = [process.thread(tid) for process in processes for tid in (5, 6)]
    for _ in range(chance.choice([12, 40, 300])):
        thread, name = chance.choice(threads), chance.choice(["a", "b", "gc"])
        start = chance.randrange(1, 2000)
        end = start + chance.choice([0, 1, 10, 100, 1000]) * chance.randrange(3)
        options = {
            "channel": "runtime",
            "flow": chance.choice([None, 1, 2, -3]),
            "payload": chance.choice([None, 1, 2**64 - 1, float("nan"), "x", {"generation": True}]),
        }
        if chance.random() < 0.2:
            thread.gpu_range(name, start, start + chance.randrange(9), end + 9, **options)
        else:
            scope = chance.choice([Scope.THREAD, Scope.THREAD, Scope.TASK, Scope.ASYNC])
            flags = chance.choice([0, 0, 0, Flag.UNFINISHED, Flag.OVERRUN]) | Flag.CROSSED
            task = int(scope == Scope.TASK)
            thread.end(name, start, end, scope=scope, task=task, flags=flags, **options)
    path = ring.write(tmp_path / "t.bin")
    rows = ask("stats", path)["ranges"]
    assert all(0 <= row["self_ns"] <= row["total_ns"] for row in rows)
    for row in rows:
        for options in ([], ["--slowest", "3"]):
            answer = ask("why", path, row["name"], *options, *["--gpu"] * row["gpu"])
            excesses = [cause["excess_ns"] for cause in answer["causes"]]
            assert sum(excesses) == answer["excess_ns"]
            assert excesses == sorted(excesses, reverse=True)
            if excesses:
                assert sum(abs(cause["share"]) for cause in answer["causes"]) >= 0.999
        assert row["name"] in run("why", path, row["name"], *["--gpu"] * row["gpu"]).out
