"""Finds the strongest cycle in weekly CO2 readings that have gaps, with NumPy alone.

python examples/co2_cycle.py co2.csv [--address HOST:PORT]
"""

import argparse

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import gradwire

# Three years: a median over whole cycles follows the trend and not the seasons.
TREND_WEEKS = 157


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="a CSV file with a header, whose second column is the reading")
    parser.add_argument("--address")
    options = parser.parse_args()
    readings = np.genfromtxt(options.data, delimiter=",", skip_header=1, usecols=1)
    windows = sliding_window_view(np.pad(readings, TREND_WEEKS // 2, constant_values=np.nan), TREND_WEEKS)
    with gradwire.connect(options.address) as remote:
        print(f"median {remote.nanmedian(readings):.1f} ppm, {np.isnan(readings).sum()} weeks missing")
        seasonal = np.nan_to_num(readings - remote.nanmedian(windows, dim=1))
        # Padding interpolates the spectrum, which places the peak more finely.
        length = 16 * len(seasonal)
        strength = np.abs(remote.fft.rfft(seasonal, n=length))
    print(f"strongest cycle {7 * length / (1 + strength[1:].argmax()):.1f} days")


if __name__ == "__main__":
    main()
