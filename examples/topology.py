"""Finds the stiffest beam that a given amount of material can make: SIMP on half an MBB beam, in plain SciPy.

Only the imports and one `put` differ from the same script at home.

python examples/topology.py [--size COLUMNS ROWS] [--iterations N] [--picture FILE] [--address HOST:PORT]
"""

import argparse
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import gradwire
import gradwire.scipy.sparse as sp
from gradwire.scipy.sparse.linalg import spsolve

VOLUME_FRACTION, PENALTY, POISSON_RATIO, VOID_STIFFNESS, MOST_MOVE = 0.5, 3, 0.3, 1e-9, 0.2
# The corners of an element, as steps to the right and up.
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


class Beam(NamedTuple):
    element_stiffness: Any
    # The eight degrees of freedom of each element, and where its stiffness goes in the whole matrix.
    dofs: Any
    rows: Any
    columns: Any
    free: Any
    force: Any
    smoothing: Any


def element_stiffness() -> Any:
    """That of a bilinear unit square in plane stress, by Gauss quadrature."""
    nu, signs = POISSON_RATIO, 2 * CORNERS - 1
    elasticity = np.array([[1, nu, 0], [nu, 1, 0], [0, 0, (1 - nu) / 2]]) / (1 - nu**2)
    stiffness = np.zeros((8, 8))
    for point in signs / np.sqrt(3):
        d_dx, d_dy = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = d_dx, d_dy, d_dy, d_dx
        stiffness += strain.T @ elasticity @ strain / 4
    return stiffness


def density_filter(width: int, height: int, radius: float) -> Any:
    """Each row averages the elements within the radius of one, with weights that fall off linearly."""
    reach = range(-int(radius), int(radius) + 1)
    weights = sum(
        (radius - np.hypot(dx, dy)) * sp.kron(sp.eye(width, k=dx), sp.eye(height, k=dy), format="csr")
        for dx, dy in product(reach, reach)
        if np.hypot(dx, dy) < radius
    )
    return sp.csr_array(weights.multiply(1 / weights.sum(axis=1)))


def half_beam(width: int, height: int) -> Beam:
    """Mirrored at its left edge, where it is loaded from above, and on a roller at its lower right corner."""
    nodes = np.arange((width + 1) * (height + 1)).reshape(width + 1, height + 1)
    corners = np.stack([nodes[x : x + width, y : y + height].ravel() for x, y in CORNERS], axis=1)
    dofs = (2 * corners[:, :, None] + [0, 1]).reshape(-1, 8)
    free = np.setdiff1d(np.arange(2 * nodes.size), [*2 * nodes[0], 2 * nodes[-1, 0] + 1])
    force = np.zeros(2 * nodes.size)
    force[2 * nodes[0, -1] + 1] = -1
    rows, columns = np.repeat(dofs, 8, axis=1).ravel(), np.tile(dofs, 8).ravel()
    return Beam(element_stiffness(), dofs, rows, columns, free, force, density_filter(width, height, 0.04 * width))


def strain_energy(beam: Beam, modulus: Any) -> Any:
    """Twice that of each element under the load, for each unit of its modulus."""
    values = np.outer(modulus, beam.element_stiffness).ravel()
    stiffness = sp.coo_array((values, (beam.rows, beam.columns)), shape=(len(beam.force),) * 2).tocsc()
    displacement = np.zeros_like(beam.force)
    displacement[beam.free] = spsolve(stiffness[beam.free, :][:, beam.free], beam.force[beam.free])
    moved = displacement[beam.dofs]
    return (moved @ beam.element_stiffness * moved).sum(axis=1)


def improved(design: Any, gain: Any, cost: Any) -> Any:
    """The optimality criteria. A bisection finds the price of material at which the design has its volume."""
    lowest, highest = np.maximum(design - MOST_MOVE, 0), np.minimum(design + MOST_MOVE, 1)
    wanted, low, high = design * np.sqrt(np.maximum(gain, 0) / cost), 1e-6, 1e6
    for _ in range(30):
        price = np.sqrt(low * high)
        candidate = np.clip(wanted / price, lowest, highest)
        # An `if` would work too, at a round trip for each.
        is_too_heavy = cost @ candidate > VOLUME_FRACTION * len(design)
        low, high = np.where(is_too_heavy, price, low), np.where(is_too_heavy, high, price)
    return candidate


def optimise(beam: Beam, iterations: int) -> Any:
    design = np.full(len(beam.dofs), VOLUME_FRACTION, like=beam.force)
    cost = beam.smoothing.sum(axis=0)
    for iteration in range(1, iterations + 1):
        density = beam.smoothing @ design
        modulus = VOID_STIFFNESS + (1 - VOID_STIFFNESS) * density**PENALTY
        energy = strain_energy(beam, modulus)
        gain = beam.smoothing.T @ (PENALTY * (1 - VOID_STIFFNESS) * density ** (PENALTY - 1) * energy)
        design = improved(design, gain, cost)
        print(f"iteration {iteration}: compliance {modulus @ energy:.4f}")
    return beam.smoothing @ design


def draw(density: Any, path: str) -> None:
    """The whole beam, from its right half."""
    figure = Figure(figsize=(9, 2), layout="constrained")
    axes = figure.subplots()
    axes.imshow(np.vstack([density[::-1], density]).T, cmap="gray_r", origin="lower", vmin=0, vmax=1)
    axes.set_axis_off()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, nargs=2, default=(120, 40), metavar=("COLUMNS", "ROWS"))
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--picture", default="topology.png")
    parser.add_argument("--address")
    options = parser.parse_args()
    # Recovery would download a checkpoint now and then.
    with gradwire.connect(options.address, recover=False) as remote:
        beam = remote.put(half_beam(*options.size))
        density = np.asarray(optimise(beam, options.iterations)).reshape(options.size)
    draw(density, options.picture)
    print(f"volume fraction {density.mean():.3f}, drawn in {options.picture}")


if __name__ == "__main__":
    main()
