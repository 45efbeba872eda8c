"""Placing GPU events on the host's clock, over simulated minutes and days."""

import subprocess

import pytest
from support.programs import REPOSITORY, by_name
from support.simulated_gpu import SOURCES, cuda_flags, lasts

NATIVE = REPOSITORY / "native"


@pytest.fixture(scope="module")
def drive(simulated_driver, tmp_path_factory):
    program = tmp_path_factory.mktemp("timeline") / "drive"
    sources = [SOURCES / "timeline_drive.c", NATIVE / "cuda/timeline.c", simulated_driver]
    includes = [f"-I{NATIVE}/cuda", f"-I{NATIVE}/include", *cuda_flags()]
    link = ["-lm", f"-Wl,-rpath,{simulated_driver.parent}"]
    subprocess.run(["cc", "-O1", *includes, *sources, "-o", program, *link], check=True)

    def run(seconds, gap, drift=0, later_drift=None, stall_every=0, anchor_delay=4000):
        later_drift = drift if later_drift is None else later_drift
        arguments = map(str, (seconds, gap, drift, later_drift, stall_every, anchor_delay))
        return map(int, subprocess.check_output([program, *arguments]).split())

    return run


@pytest.mark.parametrize("drift", [0, 40, -40, 400, -400])
def test_five_busy_minutes_stay_within_50_microseconds(drive, drift):
    error, _ = drive(300, gap=0.005, drift=drift)
    assert error < 50_000


@pytest.mark.parametrize("gap", [0, 0.0001, 0.0003])
@pytest.mark.parametrize("drift", [60, -60])
def test_renewing_the_anchor_never_reorders_events(drive, drift, gap):
    error, step_back = drive(20, gap, drift, later_drift=-drift)
    assert error < 20_000
    assert step_back == 0


@pytest.mark.parametrize("gap", [0.3, 5, 300, 86_400])
def test_the_first_event_after_an_idle_spell_is_placed_as_well_as_any(drive, gap):
    error, _ = drive(gap * 50, gap, drift=80, later_drift=-30)
    assert error < 10_000


def test_a_collector_that_is_often_descheduled_keeps_its_accuracy(drive):
    error, _ = drive(300, gap=0.005, drift=50, stall_every=50)
    assert error < 50_000


def test_anchors_that_queue_on_the_gpu_keep_the_error_within_the_polling_interval(drive):
    error, _ = drive(60, gap=0, drift=100, anchor_delay=7_300_000)
    assert error < 1_000_000


def test_an_anchor_stuck_on_the_gpu_does_not_hold_up_finished_ranges(on_gpu):
    trace = on_gpu.record("""
        stream = gpu.new_stream()
        with cuda.span(A, "first", stream): pass
        cuda.collect(A, "first")
        gpu.hold_own_streams(True)
        time.sleep(0.15)  # the anchor falls due
        with gpu.held(stream), cuda.span(A, "second", stream):
            gpu.launch(stream, MS)
        assert cuda.collect(A, "second")
    """)
    assert by_name(trace)["second"].duration_ns == lasts(1e6)


def test_the_declarations_of_the_driver_match_cuda_h():
    includes = [f"-I{NATIVE}/cuda", f"-I{NATIVE}/include", *cuda_flags()]
    command = ["cc", "-fsyntax-only", "-Werror", *includes, SOURCES / "declarations.c"]
    subprocess.run(command, check=True)
