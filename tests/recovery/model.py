"""Drives a client at random beside a NumPy model of it, and disturbs it in every way. Run as `python -m`, with a seed.

It ends without closing the client, and with work under way, so that its exit is tested too.
"""

import json
import random
import signal
import sys
from collections import Counter
from contextlib import contextmanager, suppress

import numpy as np

import gradwire
from gradwire.runtime import checkpoints
from tests.recovery.phoenix import Phoenix

NAMES, LENGTH, MODULUS = 5, 10_000, 1009
CACHE_BYTES = 16 << 20
# These leave the recording whole, so the call can simply be made again.
PASSING = (gradwire.DeadlineExceeded, gradwire.Unavailable)


@contextmanager
def at_line(number, happening):
    """Calls `happening` ahead of that line of those that this thread runs in gradwire or grpc. Says if it did."""
    reached, count = [], iter(range(sys.maxsize))

    def on_line(frame, event, argument):
        if event == "line" and next(count) == number:
            reached.append(frame.f_code.co_name)
            happening()
        return on_line

    def on_call(frame, event, argument):
        caller = frame.f_back if frame.f_globals["__name__"] == "threading" else frame
        return on_line if caller.f_globals["__name__"].startswith(("gradwire.", "grpc.")) else None

    sys.settrace(on_call)
    try:
        yield reached
    finally:
        sys.settrace(None)


def interrupt():
    raise KeyboardInterrupt


def persistently(call):
    for _ in range(30):
        with suppress(*PASSING):
            return call()
    raise RuntimeError("the server is up, but the call keeps failing")


class Model:
    def __init__(self, server, rng):
        self.server, self.rng, self.counts = server, rng, Counter()
        self.client, self.crowd = server.connect(timeout=2), server.connect()
        self.expected = [np.arange(LENGTH) * number % MODULUS for number in range(NAMES)]
        self.found, self.futures = self.client.put(self.expected), []
        self.far = self.client.put(np.full(LENGTH, LENGTH))
        # For each way to flush, the line at which it is interrupted next.
        self.lines = Counter()

    def name(self):
        return self.rng.randrange(NAMES)

    def op(self, spared=None):
        i, j, k = (self.rng.choice([n for n in range(NAMES) if n != spared]) for _ in range(3))
        number, kind = self.rng.randrange(1, 9), self.rng.randrange(5)
        for names in (self.expected, self.found):
            if kind == 0:
                names[i] = (names[j] * number + names[k]) % MODULUS
            elif kind == 1:
                names[i] += names[j]
                names[i] %= MODULUS
            elif kind == 2:
                names[i][number::3] = names[j][::-1][number::3].copy()
            elif kind == 3:
                names[i] = names[j][names[k]]
            else:
                names[i] = np.arange(LENGTH) // number % MODULUS
                names[i] = self.client.put(names[i]) if names is self.found else names[i]

    def read(self, *names):
        names = names or (self.name(),)
        found = persistently(lambda: self.client.get([self.found[i] for i in names]))
        np.testing.assert_array_equal(found, [self.expected[i] for i in names])

    def read_later(self):
        i = self.name()
        with suppress(*PASSING):
            self.futures.append((self.client.get_async(self.found[i][::100]), self.expected[i][::100].copy()))

    def collect(self):
        while self.futures:
            future, expected = self.futures.pop()
            with suppress(*PASSING):
                np.testing.assert_array_equal(future.result(), expected)

    def bad_index(self):
        """The updates of one name fail, over several flushes, while the others go on."""
        i = self.name()
        self.found[i] += self.found[self.name()][self.far]
        for _ in range(self.rng.randrange(3)):
            self.op(spared=i)
            try:
                with suppress(*PASSING):
                    self.client.get_async(self.found[i - 1][:1])
            except gradwire.InvalidArgument:
                return self.read(i)
            self.found[i] += 1
        if self.rng.random() < 0.3:
            self.kill()
        with suppress(gradwire.InvalidArgument):
            self.interrupted("failed read", lambda: self.client.get(self.found[i]))
        # Whether or not that got as far as raising, the next read must not fail twice.
        with suppress(gradwire.InvalidArgument):
            self.read(i)
        self.read(i)
        with suppress(gradwire.InvalidArgument):
            persistently(self.client.sync)

    def kill(self):
        self.server.strike()

    def time_out(self):
        persistently(self.crowd.info)
        (process,) = self.server.serving()
        self.op()
        process.send_signal(signal.SIGSTOP)
        try:
            self.read_later()
            self.client.get(self.found[0] + 1)
        except PASSING:
            self.counts["timeouts"] += 1
        else:
            raise RuntimeError("a stopped server has answered")
        finally:
            process.send_signal(self.rng.choice((signal.SIGCONT, signal.SIGKILL)))

    def evict(self):
        self.crowd.pin(np.ones(CACHE_BYTES // 8 - 1000)).release()

    def interrupted(self, way, flush):
        with suppress(KeyboardInterrupt, *PASSING), at_line(self.lines[way], interrupt) as reached:
            try:
                flush()
            finally:
                self.lines[way] = self.lines[way] + 1 if reached else 0
                self.counts[f"{way}, through every line"] += not reached

    def interrupt_flushes(self):
        for _ in range(24):
            self.op()
            i = self.name()
            ways = {
                "read": lambda: self.client.get(self.found[i] + 1),  # noqa: B023
                "future": lambda: self.client.get_async(self.found[i] + 1).result(),  # noqa: B023
                "sync": self.client.sync,
            }
            self.interrupted(*self.rng.choice(list(ways.items())))

    def run(self, steps):
        weights = {self.op: 40, self.read: 8, self.read_later: 16, self.collect: 2, self.interrupt_flushes: 16}
        weights |= {self.bad_index: 8, self.kill: 2, self.evict: 2, self.time_out: 0.5}
        for action in (self.time_out, *self.rng.choices(list(weights), weights.values(), k=steps)):
            self.counts[action.__name__] += 1
            action()
        self.collect()
        self.read(*range(NAMES))
        print(json.dumps(self.counts | Counter(dict(self.client.stats()))))
        self.op()
        self.read_later()


if __name__ == "__main__":
    seed = int(sys.argv[1])
    due = random.Random(seed)
    checkpoints.Schedule.is_due = lambda *given: due.random() < 0.05
    with Phoenix("--cache-limit", CACHE_BYTES) as server:
        Model(server, random.Random(seed)).run(int(sys.argv[2]))
