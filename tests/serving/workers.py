"""Uses a client and a pin from other processes. Run as `python -m tests.serving.workers ADDRESS`."""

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
    for _ in range(3):
        print("fork during calls", load(dataset, "fork"))
    done.set()
    caller.join()
    print("parent", answers, dataset[2])


if __name__ == "__main__":
    main()
