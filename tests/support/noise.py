"""Seeded, noisy durations for judging `diff` as a gate."""

import numpy as np

from tracekit.analysis.diff import Side, compare

# For each: samples a range, their spread, neighbours' correlation, and the share that stall.
NOISES = {
    "independent": (200, 0.3, 0.0, 0.0),
    "correlated": (1000, 0.2, 0.9, 0.0),
    "with stalls": (300, 0.15, 0.5, 0.02),
    "few samples": (30, 0.1, 0.3, 0.0),
}
RANGES = 20


def noisy_side(chance, noise, slowdown=1.0):
    """`slowdown` multiplies the first range's durations."""
    count, spread, correlation, stalls = noise
    logs = chance.normal(size=(count, RANGES))
    for index in range(1, count):
        logs[index] = correlation * logs[index - 1] + np.sqrt(1 - correlation**2) * logs[index]
    durations = 1e6 * np.exp(spread * logs.T)
    durations *= 1 + (chance.random(durations.shape) < stalls) * chance.pareto(1.5, durations.shape)
    durations[0] *= slowdown
    keys = [("default", str(number), False) for number in range(RANGES)]
    return Side(keys, np.repeat(np.arange(RANGES), count), durations.astype(np.int64).ravel(), {})


def gate_rates(noise, trials):
    """How often a 10% gate fails with no change, and catches a 25% regression of one range."""
    chance = np.random.default_rng(1)
    alarms = caught = 0
    for _ in range(trials):
        base = noisy_side(chance, noise)
        alarms += compare(base, noisy_side(chance, noise), 0.1, top=0).failed
        rows = compare(base, noisy_side(chance, noise, 1.25), 0.1).ranges
        caught += any(row.name == "0" and row.verdict == "regression" for row in rows)
    return alarms / trials, caught / trials
