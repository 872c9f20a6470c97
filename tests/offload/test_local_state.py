"""`scan` and `capture` skip a function's Python, so they must notice one that steps through state on the client."""

import gc
import io
import itertools
import re
import weakref
from collections import OrderedDict, deque
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

from gradwire import InvalidArgument

pytestmark = pytest.mark.filterwarnings("error:.*is captured")

TURNS = 7
# The first values are equal, so comparing the first two runs would show nothing.
RATES = [1.0] * 4 + [2.0] * 40


class Clock:
    ticks = 0

    def tick(self):
        self.ticks += 1
        return RATES[self.ticks]

    def read_and_move(self):
        now = self.ticks
        self.ticks = now + 1
        return RATES[now]


def from_iterator(make):
    def case():
        source = make()
        return lambda: next(source)

    return case


def counting_up():
    time = 0.5
    while True:
        yield (time := time + 1) // 5


def a_count():
    source = itertools.count()
    return lambda: RATES[next(source)]


def lines_of(file):
    return lambda: float(len(file.readline()))


def a_stack():
    stack = RATES[::-1]
    return lambda: stack.pop()


def a_queue():
    waiting = deque(RATES)
    return lambda: waiting.popleft()


def a_variable():
    count = 0

    def rate():
        nonlocal count
        count += 1
        return RATES[count]

    return rate


def an_attribute():
    clock = Clock()
    clock.tick()
    return lambda: clock.tick()


def an_item():
    state = {"step": 0}

    def rate():
        state["step"] += 1
        return RATES[state["step"]]

    return rate


def a_local_array():
    clock = Clock()
    clock.time = np.zeros(1, int)
    return lambda: RATES[np.add(clock.time, 1, out=clock.time)[0]]


def a_class_attribute():
    class Shared:
        ticks = 0

        def tick(self):
            Shared.ticks += 1
            return RATES[Shared.ticks]

    return Shared().tick


def a_global_of_a_method():
    module = ModuleType("schedule")
    source = "step = 0\nclass Rate:\n def __call__(self):\n  global step\n  step += 1\n  return float(step // 5)"
    exec(source, vars(module))
    return module.Rate()


ITERATORS = {
    "a list's": from_iterator(lambda: iter(RATES)),
    "an array's": from_iterator(lambda: map(float, np.array(RATES))),
    "a chain": from_iterator(lambda: itertools.chain(RATES[:5], RATES[5:])),
    "a cycle": from_iterator(lambda: itertools.cycle(RATES)),
    "an expression": from_iterator(lambda: (rate for rate in RATES)),
    "a generator": from_iterator(counting_up),
    "a count": a_count,
    "text in memory": lambda: lines_of(io.StringIO(Path(__file__).read_text())),
}
STATE = {
    "stack": a_stack,
    "waiting": a_queue,
    "count": a_variable,
    "ticks": an_attribute,
    "ticks, with a default": lambda: Clock().tick,
    "ticks, loaded once": lambda: Clock().read_and_move,
    "ticks, of a class": a_class_attribute,
    "state": an_item,
    "time": a_local_array,
    "step": a_global_of_a_method,
}
STARTS = {
    "local": lambda remote: np.zeros(1),
    "Array": lambda remote: remote.put(np.zeros(1)),
    "device": lambda remote: remote.put(torch.zeros(1)),
}


def scanned(remote, start, rate):
    return remote.scan(lambda total, _: (total + rate(), None), STARTS[start](remote), length=TURNS)[0].tolist()


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("case", ITERATORS)
def test_a_scan_refuses_to_take_from_an_iterator(remote, start, case):
    with pytest.raises(InvalidArgument, match=f'takes an item from a local .* at "{re.escape(__file__)}"'):
        scanned(remote, start, ITERATORS[case]())


@pytest.mark.parametrize("mode", ["r", "rb"])
def test_or_from_a_file(remote, mode):
    with Path(__file__).open(mode) as file, pytest.raises(InvalidArgument, match="takes an item from"):
        scanned(remote, "local", lines_of(file))


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("case", STATE)
def test_a_scan_refuses_state_that_a_helper_carries(remote, start, case):
    with pytest.raises(InvalidArgument, match=f"uses and changes {case.partition(',')[0]},"):
        scanned(remote, start, STATE[case]())


@pytest.mark.parametrize("case", ITERATORS | STATE)
def test_a_captured_function_runs_each_time_and_gives_the_loops_results(remote, case):
    make, zero = (ITERATORS | STATE)[case], remote.put(np.zeros(()))
    rate, at_home = make(), make()
    step = remote.capture(lambda x: x + rate())
    with pytest.warns(UserWarning, match="has to run at each call"):
        assert [float(step(zero)) for _ in range(TURNS)] == [at_home() for _ in range(TURNS)]


class Harmless:
    """Changes much that reaches no result."""

    def __init__(self):
        self.calls, self.history, self.cache, self.log = 0, list(range(100)), {}, io.StringIO()
        self.totals, self.unused = {"calls": 0}, iter(RATES)

    def __call__(self):
        self.calls += 1
        self.totals["calls"] += 1
        self.history.append(1)
        self.width = 1000.0
        print("called", file=self.log)
        if "rate" not in self.cache:
            self.cache["rate"] = next(iter(RATES))
        return self.cache["rate"] * sum(rate for rate in RATES[:3]) * self.width


@pytest.mark.parametrize("start", STARTS)
def test_tallies_logs_caches_and_its_own_iterators_are_no_fault(remote, start):
    rate = Harmless()
    assert [scanned(remote, start, rate) for _ in range(2)] == [[3000 * TURNS]] * 2


def test_nor_do_they_keep_a_captured_function_running(remote):
    rate, zero = Harmless(), remote.put(np.zeros(()))
    step = remote.capture(lambda x: x + rate())
    assert [float(step(zero)) for _ in range(TURNS)] == [3000] * TURNS
    assert rate.calls == 2


def test_nor_is_a_scan_within_the_generator_that_its_body_can_reach(remote):
    def stages():
        for scale in (1.0, 2.0):
            yield scanned(remote, "local", lambda scale=scale: scale * bool(running))

    running = stages()
    assert list(running) == [[TURNS], [2 * TURNS]]


def test_nor_is_new_code_that_the_collector_calls_at_any_moment(remote):
    def on_collection(phase, info):
        eval("lambda: None", {"__name__": "finalizers"})()

    rate, thresholds = Harmless(), gc.get_threshold()
    gc.callbacks.append(on_collection)
    gc.set_threshold(1, 10**9)
    try:
        assert scanned(remote, "local", rate) == [3000 * TURNS]
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(on_collection)


class Factories(OrderedDict):
    def __getitem__(self, key):
        pytest.fail("the search has looked something up")


BYSTANDERS = {
    "a dict that makes its values": lambda: Factories(layer=None),
    "dates": lambda: np.array(["2020-01-01"], "datetime64[D]"),
    "records with dates": lambda: np.zeros(2, "i4,datetime64[D]"),
    "meta": lambda: torch.empty(2, device="meta"),
    "float8": lambda: torch.ones(2).to(torch.float8_e4m3fn),
    "a dead proxy": lambda: weakref.proxy(Clock()),
}


@pytest.mark.parametrize("case", BYSTANDERS)
def test_the_function_may_hold_what_cannot_be_compared(remote, case):
    held, zero = BYSTANDERS[case](), remote.put(np.zeros(()))
    assert remote.scan(lambda total, _: (total + (held is not None), None), zero, length=TURNS)[0] == TURNS
    step = remote.capture(lambda x: x + (held is not None))
    assert [float(step(zero)) for _ in range(TURNS)] == [1] * TURNS
