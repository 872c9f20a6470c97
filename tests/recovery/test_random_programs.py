"""Random programs with views and writes in place give on Arrays what they give on NumPy, under random kills."""

import math
import operator
from random import Random

import numpy as np
import pytest

from tests.recovery.phoenix import cut_at

PROGRAMS, STATEMENTS, REPETITIONS = 8, 60, 6
# Whole numbers below this are exact in float64, whatever the order of a sum.
LARGEST = 1e6


def random_key(random, shape):
    def part(length):
        if random.random() < 0.25:
            return random.randrange(-length, length)
        start = random.randrange(length)
        return random.choice((slice(None), slice(start, None), slice(start, None, -1), slice(start, None, 2)))

    key = [part(length) for length in shape[: random.randint(0, len(shape))]]
    return (*key, None, ...) if random.random() < 0.15 and len(shape) < 4 else (*key, ...)


def random_statement(random, names):
    """A function that changes a list of arrays, chosen by looking at the NumPy ones."""
    i, target = random.randrange(len(names)), random.randrange(len(names))
    x = names[i]
    j = random.choice([j for j, y in enumerate(names) if y.shape == x.shape[max(x.ndim - y.ndim, 0) :]])
    key, number = random_key(random, x.shape), float(random.randint(-2, 3))
    local = np.arange(x[key].size, dtype=float).reshape(x[key].shape)
    update = random.choice((operator.iadd, operator.isub, operator.imul))
    rows = random.choice([rows for rows in range(1, x.size + 1) if x.size % rows == 0])

    def bind(value):
        return lambda names: operator.setitem(names, target, value(names))

    choices = [
        bind(lambda names: names[i][key]),
        bind(lambda names: names[i][key]),
        bind(lambda names: names[i].T),
        bind(lambda names: names[i].reshape(rows, -1)),
        bind(lambda names: names[i].copy()),
        # The copy is row-major. Without it, the order in memory may be unknown, and a write to a reshape is refused.
        bind(lambda names: (names[i][None] - names[j]).copy()[0, ...]),
        bind(lambda names: (names[i].sum() + np.arange(24.0)).reshape(2, 3, 4)),
        lambda names: update(names[i], names[j]),
        lambda names: update(names[i][key], number),
        lambda names: operator.setitem(names[i], key, number),
        lambda names: operator.setitem(names[i], key, local),
        lambda names: operator.setitem(names[i], ..., names[j].copy()),
        lambda names: operator.setitem(names[i], key, update(names[i][key], local)),
    ]
    return random.choice(choices)


def captured(client, statement):
    """The statement as a captured function of the arrays, which gives the arrays that the names then stand for."""

    @client.capture
    def step(*arrays):
        statement(names := list(arrays))
        return names

    return lambda names: operator.setitem(names, slice(None), step(*names))


@pytest.mark.filterwarnings("ignore:.*is captured")
@pytest.mark.parametrize(("seed", "way"), list(enumerate(["once", "once", "once", "repeated", "captured"])))
def test_random_programs_match_numpy(phoenix, checkpoint_every, seed, way):
    random = Random(seed)
    checkpoint_every(random.randint(3, 9))
    with cut_at(phoenix, random.sample(range(1, 300), 8 if way == "once" else 24)) as (client, _):
        for program in range(PROGRAMS):
            shapes = (2, 3, 4), (4, 4), (6,), (4,), (3, 4)
            expected = [np.arange(math.prod(shape), dtype=float).reshape(shape).copy() for shape in shapes]
            found = client.put(expected)
            for line in range(STATEMENTS):
                if way == "once" or line % REPETITIONS == 0:
                    statement, shapes = random_statement(random, expected), [x.shape for x in expected]
                    remote_statement = captured(client, statement) if way == "captured" else statement
                if shapes == [x.shape for x in expected]:
                    statement(expected), remote_statement(found)
                for each, theirs in zip(expected, found, strict=True):
                    if np.abs(each).max() > LARGEST:
                        each[...] = theirs[...] = 1
                if random.random() < 0.3:
                    at = random.randrange(len(found))
                    np.testing.assert_array_equal(client.get(found[at]), expected[at], f"{program}:{line}", strict=True)
            assert [x.tolist() for x in client.get(found)] == [x.tolist() for x in expected]
        assert client.stats().replays >= 2
