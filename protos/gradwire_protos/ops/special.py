"""The functions of `torch.special` that are no simple formulas, under torch's names.

Those chosen by an attribute pass no gradient. On the torch device, torch's autograd makes theirs of one another.
"""

from typing import Literal

from gradwire_protos.ir.spec import Spec
from gradwire_protos.ops.common import require
from gradwire_protos.ops.functions import ordered_floating, real_floating
from gradwire_protos.ops.registry import pointwise

Unary = Literal[
    "airy_ai",
    "bessel_j0",
    "bessel_j1",
    "bessel_y0",
    "bessel_y1",
    "erfcx",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log_ndtr",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "ndtri",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "spherical_bessel_j0",
]
Binary = Literal["gammainc", "gammaincc", "zeta"]
Polynomial = Literal[
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
]

# A polynomial takes a step for each degree, and one value's steps cannot be interrupted.
MAX_DEGREE = 2**20


@pointwise("special.unary", sparse=False, differentiable=False)
def unary(x: Spec, *, function: Unary) -> Spec:
    return real_floating(x)


@pointwise("special.binary", numbers=True, sparse=False, differentiable=False)
def binary(x: Spec, y: Spec, *, function: Binary) -> Spec:
    return ordered_floating(x, y)


@pointwise("special.polynomial", numbers=True, sparse=False, differentiable=False)
def polynomial(x: Spec, y: Spec, *, function: Polynomial) -> Spec:
    """`y` holds the degrees, of which none may exceed `MAX_DEGREE`."""
    return ordered_floating(x, y)


@pointwise("special.polygamma", sparse=False)
def polygamma(x: Spec, *, n: int) -> Spec:
    """The `n`th derivative of `digamma`."""
    # torch's kernel counts in 32 bits, and each derivative adds one.
    require(0 <= n <= 2**30, f"n is {n}; expected 0 to 2^30")
    return real_floating(x)
