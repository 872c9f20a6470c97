"""`scan` and `capture` skip a function's Python, so they must refuse one that draws numbers on the client."""

import gc
import random
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from gradwire import InvalidArgument
from gradwire.scipy import sparse
from tests.support.servers import clean_environment


@dataclass(slots=True)
class Slotted:
    source: object


class Noise(torch.nn.Module):
    shared = random.Random(0)

    def __init__(self):
        super().__init__()
        self.source = torch.Generator().manual_seed(0)

    def forward(self):
        return torch.rand((), generator=self.source).item()


def forever(source):
    while True:
        yield source.normal()


named, behind_helper = np.random.default_rng(0), np.random.default_rng(0)
holder = SimpleNamespace(options={"sources": [np.random.RandomState(0)]})
slotted, stream = Slotted(np.random.default_rng(0)), forever(np.random.default_rng(0))
bound = partial(np.random.default_rng(0).normal, 1)
model = torch.nn.Sequential(*[torch.nn.Linear(1, 1) for _ in range(100)], torch.nn.Sequential(Noise()))
settings = ModuleType("settings")
settings.source = np.random.default_rng(0)


def helper():
    return behind_helper.normal()


SYSTEM = "a generator that the system seeds"
DRAWS = {
    "np.random": ("np.random", lambda: np.random.rand()),
    "random": ("Python's random", lambda: random.gauss()),
    "torch": ("torch's generator", lambda: torch.rand(()).item()),
    "a global": ("a local Generator", lambda: named.normal()),
    "a child": ("a local SeedSequence", lambda: named.spawn(1)[0].normal()),
    "in containers": ("a local RandomState", lambda: holder.options["sources"][0].rand()),
    "in a slot": ("a local Generator", lambda: slotted.source.normal()),
    "in an iterator": ("a local Generator", lambda: next(stream)),
    "in a bound method": ("a local Generator", lambda: bound()),
    "in a layer": ("a local Generator", lambda: model[-1][0]()),
    "in a class": ("a local Random", lambda: Noise.shared.random()),
    "in a module": ("a local Generator", lambda: settings.source.normal()),
    "in a helper that is looked up": ("a local Generator", lambda: globals()["helper"]()),
    "a new Generator": (SYSTEM, lambda: np.random.default_rng().normal()),
    "a new RandomState": (SYSTEM, lambda: np.random.RandomState().rand()),
    "a new Random": (SYSTEM, lambda: random.Random().random()),
    "SystemRandom": (SYSTEM, lambda: random.SystemRandom().random()),
}


def scanned(remote, draw):
    return remote.scan(lambda c, _: (c, c + draw()), np.zeros(()), length=3)[1]


def scanned_on_server(remote, draw):
    return remote.get(remote.scan(lambda c, _: (c, c + draw()), remote.put(np.zeros(())), length=3)[1])


def captured(remote, draw):
    step, zero = remote.capture(lambda x: x + draw()), remote.put(np.zeros(()))
    return np.array([float(step(zero)) for _ in range(3)])


RUNS = [scanned, scanned_on_server, captured]


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("case", DRAWS)
def test_a_draw_is_refused_wherever_its_generator_is_kept(remote, run, case):
    source, draw = DRAWS[case]
    with pytest.raises(InvalidArgument, match=re.escape(f'draws from {source} at "{__file__}"')):
        run(remote, draw)


def test_so_is_one_from_an_argument(remote):
    with pytest.raises(InvalidArgument, match="draws from a local Generator"):
        remote.capture(lambda x, given: x + given.normal())(remote.put(np.zeros(1)), np.random.default_rng(0))


def test_so_is_a_random_sparse_array(remote):
    with pytest.raises(InvalidArgument, match="draws from"):
        scanned(remote, lambda: sparse.random_array((3, 3), density=0.5).sum())


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
def test_a_generator_that_it_seeds_itself_gives_the_same_number_each_time_as_at_home(remote, run, make):
    assert_array_equal(run(remote, lambda: make(7).random()), [make(7).random()] * 3)


@pytest.mark.parametrize("run", RUNS)
def test_the_function_cannot_swallow_the_refusal(remote, run):
    def draw():
        try:
            value = np.random.rand()
            return float(value)
        except Exception:
            pytest.fail("the refusal was raised within the function")

    with pytest.raises(InvalidArgument, match=r"draws from np\.random"):
        run(remote, draw)


def test_an_import_that_draws_is_no_fault(remote, tmp_path, monkeypatch):
    (tmp_path / "drawn_at_import.py").write_text("import numpy as np\nVALUE = np.random.default_rng().random()\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = scanned(remote, lambda: __import__("drawn_at_import").VALUE)
    assert_array_equal(found, [sys.modules.pop("drawn_at_import").VALUE] * 3)


def test_a_collection_while_a_device_op_takes_its_seed_is_no_draw(remote):
    def on_collection(phase, info):
        return None

    x, thresholds = remote.put(torch.zeros(1)), gc.get_threshold()
    gc.callbacks.append(on_collection)
    gc.set_threshold(1, 10**9)
    try:
        ys = remote.scan(lambda c, _: (c, torch.rand_like(c)), x, length=4)[1]
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(on_collection)
    assert len(set(ys[:, 0].tolist())) == 4


def refusals_in_a_new_process(server, program):
    prelude = f"""
import gc, numpy as np, gradwire
remote = gradwire.connect("{server.address}")
def attempt(body):
    try:
        remote.scan(body, np.ones(3), length=4)
    except gradwire.InvalidArgument as error:
        print(error)
"""
    run = subprocess.run(
        [sys.executable, "-c", prelude + program], capture_output=True, text=True, env=clean_environment(), check=True
    )
    assert not run.stderr
    return re.findall(r"draws from (.*?) at", run.stdout)


def test_the_first_use_of_a_library_may_be_the_draw(server):
    program = """
attempt(lambda c, _: (c + np.random.rand(), None))
attempt(lambda c, _: (c + __import__("torch").rand(()).item(), None))
"""
    assert refusals_in_a_new_process(server, program) == ["np.random", "torch's generator"]


def test_a_collection_at_any_moment_after_a_draw_leaves_the_refusal_whole(server):
    # JAX installs such a callback. An error from the trace function within one can crash Python 3.11.
    program = """
np.random.seed(0)
gc.callbacks.append(lambda phase, info: None)
for delay in range(1, 201):
    attempt(lambda c, _: (c + (gc.set_threshold(gc.get_count()[0] + delay) or np.random.rand(3)), None))
"""
    assert refusals_in_a_new_process(server, program) == ["np.random"] * 200
