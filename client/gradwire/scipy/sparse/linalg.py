"""`scipy.sparse.linalg` for values on the server. A call that has none among its arguments gives SciPy's own result.

A problem that is singular or does not converge raises `NotConverged` when its result is read, so `info` is always 0.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse.linalg

from gradwire.frontends.numpy import matrices, ufuncs
from gradwire.frontends.numpy.core import classes
from gradwire.frontends.numpy.core.axes import read_axes
from gradwire.frontends.numpy.core.options import refusal
from gradwire.frontends.numpy.core.primitives import apply, as_result, cast, graph_of, lift, make, reshaped, type_of
from gradwire.frontends.numpy.standard import sorting
from gradwire.graph.symbolic import Symbolic
from gradwire.scipy.fallback import falls_back_to
from gradwire.scipy.sparse import constructors
from gradwire_protos.errors import InvalidArgument
from gradwire_protos.ir import dtypes

_GMRES_RESTART = 20


_falls_back = falls_back_to(scipy.sparse.linalg)


def _refuse(function: str, **unsupported: Any) -> None:
    for name, value in unsupported.items():
        if value is not None and value is not False:
            raise refusal(f"scipy.sparse.linalg.{function} with the argument {name}")


def _operands(function: str, *given: Any) -> list[Any]:
    """On the server, in their common floating type."""
    if any(isinstance(x, scipy.sparse.linalg.LinearOperator) for x in given):
        raise refusal(f"scipy.sparse.linalg.{function} of a LinearOperator")
    graph = graph_of(given)
    arrays = [matrices.plain(lift(graph, x)) for x in given]
    dtype = np.result_type(*map(type_of, arrays))
    return [cast(x, np.result_type(dtype, np.float32) if dtype.kind in "fc" else np.float64) for x in arrays]


def _sparse(x: Symbolic) -> Symbolic:
    return x if x._spec.is_sparse else apply("to_sparse", x)


def _vector(x: Symbolic) -> Any:
    """SciPy takes a single column for a vector."""
    x = apply("to_dense", x) if x._spec.is_sparse else x
    return reshaped(x, x.shape[:1]) if x.shape[1:] == (1,) else x


@_falls_back
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """`permc_spec` and `use_umfpack` do not change the answer, and the server makes its own choice."""
    a, right = _operands("spsolve", A, b)
    x = apply("sparse.solve", _sparse(a), _vector(right), rtol=0)
    if x.ndim == 1 or not right._spec.is_sparse:
        return x
    name = classes.scipy_class(a) or ""
    return getattr(constructors, name if name.startswith(("csr", "csc")) else "csc_array")(x)


@_falls_back
def factorized(A: Any) -> Callable[[Any], Any]:
    """The server keeps the factors in its cache."""
    a = _operands("factorized", A)[0]._copy()

    def solve(b: Any) -> Any:
        matrix, right = _operands("factorized", a, b)
        return apply("sparse.solve", _sparse(matrix), right, rtol=0)

    return solve


def _iterate(method: str, A: Any, b: Any, x0: Any, rtol: float, maxiter: int | None) -> tuple[Any, int]:
    """`atol` can only loosen what `rtol` asks for, so an answer that meets `rtol` meets both."""
    starts = [] if x0 is None or isinstance(x0, str) else [x0]
    a, *vectors = _operands(method, A, b, *starts)
    if (vectors := list(map(_vector, vectors)))[0].ndim != 1:
        raise InvalidArgument(f"{method}: b has shape {vectors[0].shape}; expected a vector or a single column")
    name = "sparse.solve_from" if starts else "sparse.solve"
    return apply(name, _sparse(a), *vectors, method=method, rtol=rtol, maxiter=maxiter), 0


def _krylov(method: str) -> Callable[..., Any]:
    def solve(
        A: Any,
        b: Any,
        x0: Any = None,
        *,
        rtol: float = 1e-5,
        atol: float = 0.0,
        maxiter: int | None = None,
        M: Any = None,
        callback: Any = None,
    ) -> tuple[Any, int]:
        _refuse(method, M=M, callback=callback)
        return _iterate(method, A, b, x0, rtol, maxiter)

    solve.__name__ = solve.__qualname__ = method
    return _falls_back(solve)


cg, bicgstab = _krylov("cg"), _krylov("bicgstab")


@_falls_back
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
    callback_type: str | None = None,
) -> tuple[Any, int]:
    """`maxiter` counts cycles of `restart` steps. The server chooses the length of its own cycles."""
    _refuse("gmres", M=M, callback=callback)
    return _iterate("gmres", A, b, x0, rtol, None if maxiter is None else maxiter * (restart or _GMRES_RESTART))


def _length(x: Symbolic) -> Any:
    return as_result(apply("norm", x))


def _least_squares(name: str, A: Any, b: Any, x0: Any, damp: float, **options: Any) -> tuple[Any, ...]:
    """The solution and what SciPy reports of it. As there, `damp` draws it towards `x0`."""
    a, right, *start = _operands(name, A, b, *([] if x0 is None else [x0]))
    a, right = _sparse(a), cast(_vector(right), np.result_type(right.dtype, np.float64))
    rest = apply("sub", right, apply("sparse.mm", a, _vector(start[0]))) if start else right
    x, report = apply("sparse.lsqr", a, rest, damp=abs(damp), lsmr=name == "lsmr", **options)
    x, (reason, steps, *sizes) = x + _vector(start[0]) if start else x, report
    if start and name == "lsmr":
        sizes[-1] = _length(x)
    return x, *[as_result(cast(each, dtypes.INT64)) for each in (reason, steps)], *sizes


@_falls_back
def lsqr(
    A: Any,
    b: Any,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    iter_lim: int | None = None,
    show: bool = False,
    calc_var: bool = False,
    x0: Any = None,
) -> tuple[Any, ...]:
    _refuse("lsqr", show=bool(show), calc_var=bool(calc_var))
    x, *report = _least_squares("lsqr", A, b, x0, damp, atol=atol, btol=btol, conlim=conlim, maxiter=iter_lim)
    return x, *report, make(x._graph, "full", shape=x.shape, value=0, dtype=dtypes.FLOAT64)


@_falls_back
def lsmr(
    A: Any,
    b: Any,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    maxiter: int | None = None,
    show: bool = False,
    x0: Any = None,
) -> tuple[Any, ...]:
    _refuse("lsmr", show=bool(show))
    return _least_squares("lsmr", A, b, x0, damp, atol=atol, btol=btol, conlim=conlim, maxiter=maxiter)


@_falls_back
def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: float | None = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = None,
) -> Any:
    """`v0`, `ncv`, `maxiter`, `tol` and `rng` only steer ARPACK. The server's answer is always converged in full."""
    _refuse("eigsh", Minv=Minv, OPinv=OPinv, mode=mode != "normal")
    if which not in (("LM", "LA", "SA", "SM") if sigma is None else ("LM",)):
        raise refusal(f"scipy.sparse.linalg.eigsh with which={which!r}{' and sigma' * (sigma is not None)}")
    operands = map(_sparse, _operands("eigsh", A, *([] if M is None else [M])))
    options = {"which": "LM", "sigma": 0} if which == "SM" else {"which": which, "sigma": sigma}
    values, vectors = apply("sparse.eigsh" if M is None else "sparse.eigsh_generalized", *operands, k=k, **options)
    if return_eigenvectors:
        return values, vectors
    if sigma is not None or which == "LA":
        return values
    # Without vectors, ARPACK leaves the most wanted value last.
    return values[::-1].copy() if which == "SA" else values[sorting.argsort(abs(values), descending=which == "SM")]


@_falls_back
def svds(
    A: Any,
    k: int = 6,
    ncv: int | None = None,
    tol: float = 0,
    which: str = "LM",
    v0: Any = None,
    maxiter: int | None = None,
    return_singular_vectors: bool | str = True,
    solver: str = "arpack",
    rng: Any = None,
    options: Any = None,
    *,
    random_state: Any = None,
) -> Any:
    """The smallest value comes first, as in SciPy. The arguments that only steer its solvers have no effect."""
    _refuse("svds", which=which != "LM", options=options)
    if return_singular_vectors not in (True, False, "u", "vh"):
        raise InvalidArgument(f'return_singular_vectors is {return_singular_vectors!r}; expected a bool, "u" or "vh"')
    u, s, vh = apply("sparse.svds", _sparse(_operands("svds", A)[0]), k=k)
    u, s, vh = u[:, ::-1].copy(), s[::-1].copy(), vh[::-1].copy()
    if not return_singular_vectors:
        return s
    return None if return_singular_vectors == "vh" else u, s, None if return_singular_vectors == "u" else vh


def _line_norms(x: Symbolic, ord: Any, axis: int) -> Any:
    sizes = apply("abs", x)
    if ord in (np.inf, -np.inf):
        array = constructors.coo_array(sizes)
        return (array.max if ord > 0 else array.min)(axis=axis).toarray().ravel()
    if isinstance(ord, str) or ord < 0:
        raise InvalidArgument(f"norm: ord is {ord!r}; expected 0, a positive number or an infinity along one axis")
    terms = cast(sizes, dtypes.BOOL) if ord == 0 else ufuncs.call(np.power, sizes, ord)
    sums = apply("to_dense", apply("sum", terms, dim=axis))
    return sums if ord in (0, 1) else sums ** (1 / ord)


@_falls_back
def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    if not constructors.issparse(x):
        raise TypeError("input is not sparse. use numpy.linalg.norm")
    axes = read_axes(axis, x.ndim)
    if ord in (None, "fro", "f") and (axis is None or len(axes) == 2):
        return _length(_operands("norm", x)[0])
    if len(axes) == 1:
        return _line_norms(x, 2 if ord is None else ord, axes[0])
    if len(axes) == 2 and ord == 2:
        return svds(x, 1, return_singular_vectors=False)[0]
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        raise InvalidArgument(f'norm: ord is {ord!r}; expected "fro", 1, 2, inf, -1 or -inf for a matrix')
    sums = _line_norms(x, 1, axes[abs(ord) != 1])
    return sums.max() if ord > 0 else sums.min()
