"""`gradwire demo`: learns how a network of sensors mixes its signals, from spectra with gaps and spikes."""

import importlib.util
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradwire import Client, Coo
from gradwire_protos.ir.indices import Array

_SENSORS, _SAMPLES, _RECORDINGS, _NEIGHBOURS = 48, 64, 9, 4
_STEPS, _RATE = 60, 0.4
_TOLERANCE = 1e-6


@dataclass
class _Problem:
    edges: Array
    signals: Array
    # Several recordings of each sensor's true spectrum, some missing and some wild.
    recordings: Array
    start: Array


def _make_problem() -> _Problem:
    random = np.random.default_rng(0)
    rows = np.repeat(np.arange(_SENSORS), _NEIGHBOURS)
    edges = np.stack([rows, (rows + np.tile(np.arange(_NEIGHBOURS), _SENSORS)) % _SENSORS])
    weights, signals = random.uniform(0.5, 1.5, len(rows)), random.normal(size=(_SENSORS, _SAMPLES))
    spectrum = np.abs(np.fft.rfft(Coo(edges, weights).to_dense() @ signals, norm="ortho"))
    recordings = spectrum + random.normal(scale=0.01, size=(_RECORDINGS, *spectrum.shape))
    recordings[1:][random.random(recordings[1:].shape) < 0.2] = np.nan
    recordings[0][random.random(spectrum.shape) < 0.2] += 50
    return _Problem(edges, signals, recordings, np.ones(len(rows)))


def _remote_loss(remote: Client, problem: _Problem, weights: Any) -> Any:
    mixed = remote.sparse.mm(Coo(problem.edges, weights, (_SENSORS, _SENSORS)), problem.signals)
    spectrum = remote.abs(remote.fft.rfft(mixed, norm="ortho"))
    error = remote.nanmedian(remote.sub(spectrum, problem.recordings), dim=0)
    return (error**2).sum() / error.shape[1]


def _check_against_torch(remote: Client, problem: _Problem) -> float:
    import torch

    weights = torch.tensor(problem.start, requires_grad=True)
    (found,) = torch.autograd.grad(_remote_loss(remote, problem, weights), weights)
    rows, columns = torch.from_numpy(problem.edges)
    matrix = weights.new_zeros(_SENSORS, _SENSORS).index_put((rows, columns), weights)
    spectrum = torch.fft.rfft(matrix @ torch.from_numpy(problem.signals), norm="ortho").abs()
    error = (spectrum - torch.from_numpy(problem.recordings)).nanquantile(0.5, dim=0)
    (expected,) = torch.autograd.grad((error**2).sum() / error.shape[1], weights)
    return float((found - expected).abs().max() / expected.abs().max())


def _check_against_differences(problem: _Problem, gradient: Array) -> float:
    def loss(weights: Array) -> float:
        spectrum = np.abs(np.fft.rfft(Coo(problem.edges, weights).to_dense() @ problem.signals, norm="ortho"))
        return float((np.nanmedian(spectrum - problem.recordings, axis=0) ** 2).sum() / spectrum.shape[1])

    step = 1e-6 * gradient / np.linalg.norm(gradient)
    expected = (loss(problem.start + step) - loss(problem.start - step)) / 2
    return abs(float(gradient @ step) / expected - 1)


def run(remote: Client) -> int:
    info, problem = remote.info(), _make_problem()
    print(f"Served by {info.device} ({info.device_name}), gradwire {info.version}")
    print(f"Learning {len(problem.start)} edge weights through remote sparse.mm, rfft and nanmedian")
    evaluate = remote.value_and_grad(lambda weights: _remote_loss(remote, problem, weights))
    first_loss, first_gradient = evaluate(problem.start)
    weights = problem.start
    for step in range(_STEPS + 1):
        loss, gradient = evaluate(weights)
        weights = weights - _RATE * gradient
        if step % 10 == 0:
            print(f"  step {step:3}  loss {float(loss):.5f}", flush=True)
    if importlib.util.find_spec("torch"):
        reference, error = "local torch", _check_against_torch(remote, problem)
    else:
        reference, error = "NumPy's finite differences", _check_against_differences(problem, first_gradient)
    agrees = error < _TOLERANCE
    print(f"Gradients {'match' if agrees else 'DO NOT match'} {reference}: relative error {error:.1e}")
    return 0 if agrees and loss < first_loss else 1
