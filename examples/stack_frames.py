"""Stacks uint16 camera frames with sigma clipping, in NumPy on the server, and downloads only the result.

python examples/stack_frames.py [--address HOST:PORT]
"""

import argparse
from typing import Any

import numpy as np

import gradwire

SIGMAS = 4
# For Gaussian noise, this times the median absolute deviation is the standard deviation.
MAD_TO_SIGMA = 1.4826


def clipped_mean(frames: Any) -> Any:
    """Plain NumPy, which runs wherever the frames are."""
    values = frames.astype(np.float32)
    deviation = abs(values - np.median(values, axis=0))
    sigma = MAD_TO_SIGMA * np.median(deviation, axis=0)
    return np.nanmean(np.where(deviation > SIGMAS * sigma, np.nan, values), axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--address")
    random = np.random.default_rng(0)
    y, x = np.mgrid[-128:128, -128:128]
    sky = 400 + 3000 * np.exp(-(x**2 + y**2) / 800)
    frames = random.poisson(sky, (24, *sky.shape)).astype(np.uint16)
    # Cosmic rays saturate one pixel in two hundred.
    frames[random.random(frames.shape) < 0.005] = 65535
    with gradwire.connect(parser.parse_args().address) as remote:
        stacked = remote.get(clipped_mean(remote.put(frames)))
    print(f"plain mean: error {np.std(frames.mean(0) - sky):.1f} counts")
    print(f"clipped mean: error {np.std(stacked - sky):.1f} counts")


if __name__ == "__main__":
    main()
