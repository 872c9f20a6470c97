"""Finds the strongest cycle in weekly CO2 readings that have gaps, with NumPy alone.

python examples/co2_cycle.py co2.csv [--picture FILE] [--address HOST:PORT]
"""

import argparse
from typing import Any

import numpy as np

import gradwire

# Three years: a median over whole cycles follows the trend and not the seasons.
TREND_WEEKS = 157


def draw(readings: Any, trend: Any, days: Any, strength: Any, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.5), layout="constrained")
    series, spectrum = figure.subplots(1, 2, width_ratios=(3, 2))
    years = np.arange(len(readings)) * 7 / 365.25
    series.plot(years, readings, linewidth=0.6, label="weekly readings")
    series.plot(years, trend, label="running median")
    series.set(xlabel="years since the first reading", ylabel="ppm")
    series.legend()
    spectrum.semilogx(days, strength, linewidth=0.8)
    spectrum.set(xlabel="period in days", ylabel="amplitude in ppm", xlim=(60, 2000))
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="a CSV file with a header, whose second column is the reading")
    parser.add_argument("--picture", help="draws the trend and the spectrum in this file, with matplotlib")
    parser.add_argument("--address")
    options = parser.parse_args()
    readings = np.genfromtxt(options.data, delimiter=",", skip_header=1, usecols=1)
    with gradwire.connect(options.address) as remote:
        print(f"median {remote.nanmedian(readings):.1f} ppm, {np.isnan(readings).sum()} weeks missing")
        # Weeks beyond the ends count as missing too.
        trend = remote.nanmedian_filter(readings, TREND_WEEKS, mode="constant", cval=np.nan)
        seasonal = np.nan_to_num(readings - trend)
        # Padding interpolates the spectrum, which places the peak more finely.
        length = 16 * len(seasonal)
        strength = np.abs(remote.fft.rfft(seasonal, n=length))[1:] * 2 / len(seasonal)
    days = 1 / np.fft.rfftfreq(length, 7)[1:]
    print(f"strongest cycle {days[strength.argmax()]:.1f} days")
    if options.picture:
        draw(readings, trend, days, strength, options.picture)


if __name__ == "__main__":
    main()
