"""A program with a private server. It does one step for each line that it reads, and prints what it has found."""

import multiprocessing
import pickle
import sys

import numpy as np

import gradwire


def total(remote, requests, replies):
    """One call for each request, so that the same link meets a restart."""
    while requests.recv():
        replies.send(float(remote.sum(np.arange(4.0))))


def main():
    remote = gradwire.connect(timeout=100)
    pin, array = remote.pin(np.ones(3)), remote.put(np.ones(5)) * 2
    print(remote.sum(pin), float(array.sum()), pickle.dumps(remote).hex())
    context = multiprocessing.get_context(sys.argv[1])
    (requests, to_worker), (from_worker, replies) = context.Pipe(False), context.Pipe(False)
    context.Process(target=total, args=(remote, requests, replies), daemon=True).start()

    def ask_worker():
        to_worker.send(True)
        return from_worker.recv()

    print(ask_worker())
    sys.stdin.readline()
    print(remote.sum(pin), float((array + 1).sum()), ask_worker())
    chain = np.arange(400)
    matrix = gradwire.Coo([[*chain, *chain], [*chain, *(chain * 7 + 1) % 400]], [4.0] * 400 + [1.0] * 400)
    print(round(remote.sparse.solve(matrix, np.ones(400), method="lu").sum()))
    to_worker.send(False)
    sys.stdin.readline()


if __name__ == "__main__":
    main()
