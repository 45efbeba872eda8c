"""Random calls and filter changes, played against a plain model of the pairing rules."""

import json
import random
from bisect import bisect
from collections import Counter
from dataclasses import dataclass

import pytest

LEVELS = [10, 30, 50]
PLAYER = """
    import asyncio
    channels = [A, B]
    held = {}
    def play(step, action, *arguments):
        match action, *arguments:
            case "begin", channel, name, level:
                begin(channels[channel], name, Level(level), step)
            case "end", channel, name:
                end(channels[channel], name)
            case "enter", channel, name, level:
                held[step] = span(channels[channel], name, Level(level), step).__enter__()
            case "exit", entered, fails:
                held.pop(entered).__exit__(KeyError if fails else None, None, None)
            case "enable", channel, level:
                enable(channels[channel], Level(level))
            case "async_begin", channel, name, level, id:
                async_begin(channels[channel], name, Level(level), step, id=id)
            case "async_end", channel, name, id:
                async_end(channels[channel], name, id=id)
        mark(CHANNEL_DEFAULT, "step")

    steps = json.load(open("steps.json"))
    async def actor(number, turns):
        for step, (whose, *action) in enumerate(steps):
            if whose == number:
                await turns[step].wait()
                play(step, *action)
                turns[step + 1].set()
        await turns[-1].wait()
    async def main():
        turns = [asyncio.Event() for _ in range(len(steps) + 1)]
        turns[0].set()
        await asyncio.gather(*(actor(number, turns) for number in range(3)))

    if {whose for whose, *_ in steps} == {0}:
        for step, (_, *action) in enumerate(steps):
            play(step, *action)
    else:
        asyncio.run(main())
    shutdown()
"""


@dataclass(eq=False)
class Range:
    step: int
    channel: int
    name: str
    is_recorded: bool
    is_span: bool = False
    id: int | None = None
    is_ambiguous: bool = False


class Model:
    def __init__(self):
        self.thresholds = [30, 30]
        self.stacks = [[], [], []]
        self.asyncs = []
        self.closed = {}  # by begin step: end step, unfinished, error, ambiguous
        self.lost = Counter()
        self.step = 0

    def make(self, channel, name, level, **more):
        return Range(self.step, channel, name, level <= self.thresholds[channel], **more)

    def close(self, holder, closing, unfinished=False, error=None):
        holder.remove(closing)
        if closing.is_recorded:
            ambiguous = closing.is_ambiguous and not unfinished
            self.closed[closing.step] = (self.step, unfinished, error, ambiguous)

    def begin(self, stack, *what):
        stack.append(self.make(*what))

    def enter(self, stack, *what):
        stack.append(self.make(*what, is_span=True))

    def end(self, stack, channel, name):
        begins = [each for each in reversed(stack) if not each.is_span and each.channel == channel]
        match = next((each for each in begins if name in (None, each.name)), None)
        self.lost["unmatched_end"] += match is None
        for each in begins[: begins.index(match) + 1] if match else []:
            self.close(stack, each, unfinished=each is not match)

    def exit(self, stack, entered, fails):
        for each in [each for each in stack if each.step >= entered]:
            if each.step == entered:
                self.close(stack, each, error="KeyError" if fails else None)
            elif fails and not each.is_span:
                self.close(stack, each, unfinished=True)

    def enable(self, stack, channel, level):
        self.thresholds[channel] = level

    def matching(self, *key):
        return [each for each in self.asyncs if (each.channel, each.name, each.id) == key]

    def async_begin(self, stack, channel, name, level, id):
        for earlier in self.matching(channel, name, id) if id is not None else []:
            self.close(self.asyncs, earlier, unfinished=True)
        self.asyncs.append(self.make(channel, name, level, id=id))

    def async_end(self, stack, channel, name, id):
        matches = self.matching(channel, name, id)
        for each in matches:
            each.is_ambiguous |= len(matches) > 1
        if matches:
            self.close(self.asyncs, matches[0])
        self.lost["unmatched_end"] += not matches

    def shut_down(self):
        for holder in [*self.stacks, self.asyncs]:
            for each in list(holder):
                self.close(holder, each, unfinished=True)


def choose_action(dice, stack):
    channel, name, level = dice.randrange(2), dice.choice("xyz"), dice.choice(LEVELS)
    id = dice.choice([None, 0, 1])
    exits = [("exit", each.step, dice.random() < 0.3) for each in stack if each.is_span]
    return dice.choice(
        [
            *[("begin", channel, name, level)] * 2,
            *[("end", channel, dice.choice([name, name, None]))] * 2,
            ("enter", channel, name, level),
            *dice.sample(exits, min(len(exits), 2)),
            ("enable", channel, dice.choice([0, *LEVELS, 50])),
            ("async_begin", channel, name, level, id),
            ("async_end", channel, name, id),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("actors", [1, 3], ids=["thread", "tasks"])
def test_the_trace_is_what_the_model_predicts(programs, seed, actors):
    dice, model, steps = random.Random(seed), Model(), []
    for _ in range(5000):
        actor = dice.randrange(actors)
        action, *arguments = choose_action(dice, model.stacks[actor])
        getattr(model, action)(model.stacks[actor], *arguments)
        steps.append([actor, action, *arguments])
        model.step += 1
    model.shut_down()
    (programs.folder / "steps.json").write_text(json.dumps(steps))

    trace = programs.record(PLAYER)
    step_ends = [mark.time_ns for mark in trace.marks()]
    found = {
        span.payload: (bisect(step_ends, span.end_ns), span.unfinished, span.error, span.ambiguous)
        for span in trace.spans()
    }
    assert found == model.closed
    assert trace.lost == model.lost
