"""Recovers the conductivity of an inclusion in a heated plate, differentiating through `sparse.cg`.

python examples/fit_poisson.py [--address HOST:PORT]
"""

import argparse
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import gradwire

SIZE, TRUE_CONDUCTIVITY = 32, 3.0


def stiffness_parts() -> tuple[Any, Any]:
    """The operator -div(k grad u), with the rim held at zero, is `plate + conductivity * inclusion`."""
    step = scipy.sparse.eye_array(SIZE + 1, SIZE) - scipy.sparse.eye_array(SIZE + 1, SIZE, k=-1)
    same = scipy.sparse.eye_array(SIZE)
    gradient = scipy.sparse.vstack([scipy.sparse.kron(step, same), scipy.sparse.kron(same, step)]).tocsr()
    y, x = np.mgrid[:SIZE, :SIZE]
    inside = abs(gradient) @ (np.hypot(x - 12, y - 18) < 7).ravel() == 2
    return gradient[~inside].T @ gradient[~inside], gradient[inside].T @ gradient[inside]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--address")
    plate, inclusion = stiffness_parts()
    heat = np.ones(SIZE * SIZE)
    observed = scipy.sparse.linalg.spsolve(plate + TRUE_CONDUCTIVITY * inclusion, heat)
    with gradwire.connect(parser.parse_args().address) as remote:
        plate, inclusion, heat, observed = map(remote.pin, (plate, inclusion, heat, observed))

        def misfit(log_conductivity: Any) -> Any:
            temperature = remote.sparse.cg(plate + inclusion * remote.exp(log_conductivity), heat, rtol=1e-10)
            return ((temperature - observed) ** 2).mean()

        fit = scipy.optimize.minimize(remote.value_and_grad(misfit), np.zeros(1), jac=True)
    print(f"conductivity {np.exp(fit.x[0]):.4f} after {fit.nfev} round trips; the truth is {TRUE_CONDUCTIVITY}")


if __name__ == "__main__":
    main()
