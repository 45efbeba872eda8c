"""`why` on programs that really ran.

A loaded machine adds slow frames of its own, so these tests ask about the planted frames and only
for lower bounds. tools/benchmarks/answers.py measures how often the planted cause comes first.
"""

import sys
from pathlib import Path

import pytest
from support.answers import ask
from support.programs import REPOSITORY
from support.simulated_gpu import on_gpu, simulated_driver  # noqa: F401

SCENARIO = Path(__file__).with_name("scenario.py")


def check_scenario(programs, kind):
    truth = programs.ask([sys.executable, SCENARIO, kind, 1, 0.03], TRACEKIT_PROBES="gc")
    found = [
        cause["excess_ns"] + cause["typical_ns"]
        for flow in truth["slow"]
        for cause in causes_of(programs.file, flow)
        if (cause["kind"], cause["name"]) == (truth["kind"], truth["name"])
    ]
    assert max(found) > (0 if truth["kind"] == "gc" else 0.7 * truth["extra_ns"])


def causes_of(path, flow):
    return ask("why", path, "frame", "--flow", flow)["causes"]


@pytest.mark.parametrize("kind", ["longer", "more_often", "self", "gc", "gc_elsewhere", "wait"])
def test_a_planted_cause_is_found(programs, kind):
    check_scenario(programs, kind)


@pytest.mark.parametrize("kind", ["gpu_queue", "gpu_run"])
def test_a_planted_cause_is_found_on_the_simulated_gpu(on_gpu, kind):  # noqa: F811
    check_scenario(on_gpu, kind)


def test_the_example_is_followed_across_its_thread_process_and_task(programs):
    example = REPOSITORY / "examples/perception.py"
    programs.run([sys.executable, example, "--frames", 70, "--fps", 50], TRACEKIT_PROBES="gc")
    (flows,) = ask("stats", programs.file)["flows"]
    assert (flows["name"], flows["count"]) == ("frame", 70)
    crowded = [cause for flow in (22, 45, 68) for cause in causes_of(programs.file, flow)]
    nms = max((each for each in crowded if each["name"] == "nms"), key=lambda each: each["share"])
    assert (nms["kind"], nms["inside"]) == ("longer", "perception.detect")
    assert nms["slow_ns"] > 2 * nms["typical_ns"]
