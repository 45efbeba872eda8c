"""usage: scenario.py KIND SEED [SECONDS]    Runs a small pipeline with some slow frames.

The seed decides the pipeline's shape, where the fault lies, its size and the frames that it hits.
The program prints what `tracekit why FILE frame` should find. The GPU is tests/cuda's simulator.
"""

import contextlib
import gc
import json
import multiprocessing
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import tracekit
from tracekit import CHANNEL_PIPELINE as CHANNEL

STAGES = {
    "capture": ("read", "convert"),
    "detect": ("propose", "nms"),
    "publish": ("encode", "send"),
}
FRAMES = 100
STEP = 0.0005  # seconds


def work(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


class Pipeline:
    def __init__(self, kind, seed):
        self.kind, self.seed = kind, seed
        chance = random.Random(f"{kind} {seed}")
        self.is_async = kind != "self" and chance.random() < 0.5
        self.has_process = not kind.startswith("gc") and chance.random() < 0.5
        self.slow = [] if kind == "none" else chance.sample(range(5, FRAMES), chance.randint(3, 12))
        self.extra = chance.uniform(0.003, 0.015)
        steps = [step for each in STAGES.values() for step in each]
        self.place = {
            "longer": chance.choice([*steps, *STAGES]),
            "self": chance.choice(["start", "end"]),
            "wait": chance.choice(["detect", "publish"] if self.is_async else ["detect"]),
        }.get(kind, chance.choice(steps))

    def truth(self):
        kind = self.kind.removesuffix("_elsewhere")
        names = {"self": "frame", "gc": "gc", "wait": f"wait before {self.place}"}
        name = "infer" if kind.startswith("gpu") else names.get(kind, self.place)
        return {"kind": kind, "name": name, "slow": self.slow, "extra_ns": round(self.extra * 1e9)}

    def planted(self, number, kind, place=None):
        """The seconds to add here."""
        return self.extra * (
            number in self.slow and self.kind == kind and place in (None, self.place)
        )

    def stage(self, name, number):
        chance = random.Random(f"{self.seed} {name} {number}")
        if delay := self.planted(number, "wait", name):
            time.sleep(delay)
        with tracekit.span(CHANNEL, name, payload={"noise": chance.random()}, flow=number):
            work(self.planted(number, "longer", name))
            for step in STAGES[name]:
                for _ in range(1 + round(self.planted(number, "more_often", step) / STEP)):
                    with tracekit.span(CHANNEL, step):
                        self.step(step, number, STEP * chance.lognormvariate(0, 0.1))

    def step(self, name, number, seconds):
        work(seconds + self.planted(number, "longer", name))
        if self.planted(number, "gc", name):
            gc.collect()
        if self.planted(number, "gc_elsewhere", name):
            with ThreadPoolExecutor(1) as other:
                other.submit(gc.collect)

    def infer(self, gpu, stream, number):
        with tracekit.span(CHANNEL, "launch", flow=number):
            gpu.launch(stream, round(1e9 * self.planted(number, "gpu_queue")))
            with tracekit.cuda.span(CHANNEL, "infer", stream):
                gpu.launch(stream, round(1e9 * (2 * STEP + self.planted(number, "gpu_run"))))
            with tracekit.span(CHANNEL, "synchronize"):
                gpu.synchronize(stream)

    @contextlib.contextmanager
    def frame(self, number):
        if self.is_async:
            frame = tracekit.async_begin(CHANNEL, "frame", flow=number)
            yield
            frame.end()
        else:
            with tracekit.span(CHANNEL, "frame", flow=number):
                yield

    def run(self):
        gc.disable()
        # Something for a collection to walk through, for about as long as the other faults take.
        heap = [[] for _ in range(round(self.extra * 2e7) * self.kind.startswith("gc"))]
        if on_gpu := self.kind.startswith("gpu"):
            import simulated as gpu

            stream = gpu.new_stream()
        worker = ThreadPoolExecutor(1)
        if self.has_process:
            worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with worker:
            worker.submit(self.stage, "detect", -1).result()
            for number in range(FRAMES):
                with self.frame(number):
                    work(self.planted(number, "self", "start"))
                    self.stage("capture", number)
                    worker.submit(self.stage, "detect", number).result()
                    if on_gpu:
                        self.infer(gpu, stream, number)
                    self.stage("publish", number)
                    work(self.planted(number, "self", "end"))
        del heap


if __name__ == "__main__":
    pipeline = Pipeline(sys.argv[1], int(sys.argv[2]))
    if sys.argv[3:]:
        pipeline.extra = float(sys.argv[3])
    pipeline.run()
    print(json.dumps(pipeline.truth()))
