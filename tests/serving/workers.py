"""Uses a client and a pin from other processes. Run as `python -m tests.serving.workers ADDRESS`."""

import os
import signal
import sys
import threading

import numpy as np
import torch

import gradwire


class Scaled(torch.utils.data.Dataset):
    def __init__(self, remote):
        self.remote, self.pin = remote, remote.pin(np.ones(3))

    def __len__(self):
        return 6

    def __getitem__(self, position):
        return int(self.remote.sum(self.remote.mul(self.pin, position)))


def load(dataset, method):
    loader = torch.utils.data.DataLoader(
        dataset, None, num_workers=2 if method == "fork" else 1, multiprocessing_context=method, timeout=60
    )
    return list(loader)


def fork_and_call(dataset):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(dataset[3])
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main():
    dataset = Scaled(gradwire.connect(sys.argv[1], timeout=30))
    print("fork", load(dataset, "fork"))
    print("spawn", load(dataset, "spawn"))
    done, answers = threading.Event(), set()

    def keep_calling():
        while not done.is_set():
            answers.add(dataset[1])

    caller = threading.Thread(target=keep_calling, daemon=True)
    caller.start()
    print("forks during calls", {fork_and_call(dataset) for _ in range(30)})
    done.set()
    caller.join()
    print("parent", answers, dataset[2])


if __name__ == "__main__":
    main()
