"""Stacks uint16 camera frames with sigma clipping and subtracts the sky, on the server, and downloads only the results.

python examples/stack_frames.py [--picture FILE] [--address HOST:PORT]
"""

import argparse
from typing import Any

import numpy as np

import gradwire

SIGMAS = 4
# For Gaussian noise, this times the median absolute deviation is the standard deviation.
MAD_TO_SIGMA = 1.4826
# Several times as wide as a star, so that most pixels of any window are sky.
BACKGROUND_PIXELS = 25


def clipped_mean(frames: Any) -> Any:
    """Plain NumPy, which runs wherever the frames are."""
    values = frames.astype(np.float32)
    deviation = abs(values - np.median(values, axis=0))
    sigma = MAD_TO_SIGMA * np.median(deviation, axis=0)
    return np.nanmean(np.where(deviation > SIGMAS * sigma, np.nan, values), axis=0)


def simulated_sky(random: np.random.Generator) -> tuple[Any, Any]:
    """An uneven glow, and faint stars."""
    y, x = np.mgrid[:256, :256]
    glow = 300 + 0.5 * x + 150 * np.exp(-((x - 90) ** 2 + (y - 140) ** 2) / 12_000)
    places, peaks = random.uniform(0, 256, (60, 2)), random.uniform(30, 300, 60)
    stars = [peak * np.exp(-((x - u) ** 2 + (y - v) ** 2) / 3) for (u, v), peak in zip(places, peaks, strict=True)]
    return glow, sum(stars)


def draw(images: dict[str, Any], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.2 * len(images), 3.5), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        darkest = np.percentile(image, 1)
        axes.imshow(image, cmap="gray", vmin=darkest, vmax=darkest + 300)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--picture", help="draws each stage in this file, with matplotlib")
    parser.add_argument("--address")
    options, random = parser.parse_args(), np.random.default_rng(0)
    glow, stars = simulated_sky(random)
    frames = random.poisson(glow + stars, (24, *glow.shape)).astype(np.uint16)
    # Cosmic rays saturate one pixel in two hundred.
    frames[random.random(frames.shape) < 0.005] = 65535
    with gradwire.connect(options.address) as remote:
        stacked = clipped_mean(remote.put(frames))
        flattened = stacked - remote.nanmedian_filter(stacked, BACKGROUND_PIXELS)
        stacked, flattened = remote.get((stacked, flattened))
    print(f"plain mean: error {np.std(frames.mean(0) - glow - stars):.1f} counts")
    print(f"clipped mean: error {np.std(stacked - glow - stars):.1f} counts")
    print(f"without the background: error {np.sqrt(np.mean((flattened - stars) ** 2)):.1f} counts")
    if options.picture:
        draw({"plain mean": frames.mean(0), "clipped mean": stacked, "less the median": flattened}, options.picture)


if __name__ == "__main__":
    main()
