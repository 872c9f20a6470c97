"""A training step's speed beside the local one, against the model's size and the link's round trip, as a picture."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gradwire
from benchmarks.offload import slow_link
from benchmarks.peers import remote_parameters
from benchmarks.timing import Times
from benchmarks.training import start_trained, take_turns
from tests.torch_device import models
from tests.torch_device.following import started

# Of an MLP, whose batch is as long as it is wide.
_WIDTHS = (32, 128, 256, 512, 1024)
_ROUND_TRIPS = {"loopback": 0, "round trip of 2 ms": 0.002, "10 ms": 0.010, "50 ms": 0.050}
_LOCAL = "local torch"
_TURN_SECONDS = 0.3


def _measure(addresses: dict[str, str], width: int, device: str, rounds: int) -> dict[str, Times]:
    make_job = partial(models.perceptron_on_noise, width, width)
    with ExitStack() as stack:
        puts = {link: stack.enter_context(gradwire.connect(address)).put for link, address in addresses.items()}
        puts[_LOCAL] = partial(remote_parameters.on, device)
        steps = start_trained(make_job, {name: partial(started, make_job, put) for name, put in puts.items()})
        return take_turns(steps, rounds, _TURN_SECONDS)[0]


def _speeds(times: dict[str, Times]) -> list[float]:
    return [times[_LOCAL].median / times[link].median for link in _ROUND_TRIPS]


def print_speeds(address: str, device: str, rounds: int, picture: Path | None) -> None:
    print(f"\n| Width | Local step, ms | {' | '.join(_ROUND_TRIPS)} |\n|---|---|{'---|' * len(_ROUND_TRIPS)}")
    measured = []
    with ExitStack() as stack:
        addresses = {
            link: stack.enter_context(slow_link(address, seconds)) if seconds else address
            for link, seconds in _ROUND_TRIPS.items()
        }
        for width in _WIDTHS:
            measured.append(times := _measure(addresses, width, device, rounds))
            print(f"| {width:,} | {times[_LOCAL]} | {' | '.join(f'{x:.2f}x' for x in _speeds(times))} |", flush=True)
    if picture:
        _draw(measured, device, picture)


def _draw(measured: list[dict[str, Times]], device: str, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    local = [1e3 * times[_LOCAL].median for times in measured]
    for link, speeds in zip(_ROUND_TRIPS, zip(*map(_speeds, measured), strict=True), strict=True):
        axes.plot(_WIDTHS, speeds, marker="o", label=link)
    axes.axhline(1, color="grey", linestyle="--", linewidth=1, label=_LOCAL)
    axes.set(xscale="log", xlabel="Width of the MLP, and the time of its local step")
    axes.set(ylim=0, ylabel="Speed, as a share of the local step's")
    axes.set_xticks(_WIDTHS, [f"{width:,}\n{ms:.1f} ms" for width, ms in zip(_WIDTHS, local, strict=True)])
    axes.set_title(f"An unchanged training step that reads its loss; both compute on {device.upper()}", fontsize=10)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(_ROUND_TRIPS) + 1, frameon=False, fontsize=9)
    # Text as text keeps an SVG file small.
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
