"""The one JAX primitive. Its derivatives and its batches are calls like any other, so JAX's transforms compose."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax._src import util
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gradwire.frontends.jax.calls import Call
from gradwire_protos.ir.program import saved_outputs

_call_p: Any = Primitive("gradwire_call")
_call_p.multiple_results = True


def bind(call: Call, arguments: Sequence[Any]) -> list[Any]:
    return list(_call_p.bind(*arguments, call=call))


def _results(*arguments: Any, call: Call) -> list[Any]:
    return [jax.core.ShapedArray(x.shape, dtype) for x, dtype in zip(call.outputs, call.result_types, strict=True)]


def _run_now(*arguments: Any, call: Call) -> list[Any]:
    """Outside jit it needs no callback, so an error keeps its class."""
    return [jax.device_put(result) for result in call.run(*arguments)]


def _run_compiled(*arguments: Any, call: Call) -> Any:
    return jax.pure_callback(call.run, _results(call=call), *arguments)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[list[Any], list[Any]]:
    """The server has only gradients. One is the adjoint of the Jacobian, so its own adjoint gives the tangents.

    Under `jax.grad` that call never runs: JAX transposes it, which gives the gradient's call back.
    """
    wanted = [i for i, x in enumerate(tangents) if type(x) is not ad.Zero and x.dtype != jax.dtypes.float0]
    seeded = [output for output, spec in enumerate(call.outputs) if spec.dtype.is_inexact]
    found = [ad.Zero(result.to_tangent_aval()) for result in _results(call=call)]
    if not (wanted and seeded):
        return bind(call, primals), found
    forward = call.saving()
    results, saved = bind(forward, primals), saved_outputs(forward.program)
    gradient, known = forward.gradient(wanted, seeded, saved), [*primals, *(results[output] for output in saved)]
    read = [argument for argument in range(len(known)) if gradient.reads(argument)]
    jacobian = gradient.with_arguments([*read, *range(len(known), len(gradient.slots))]).adjoint(len(read))
    arguments = [*(known[argument] for argument in read), *(tangents[argument] for argument in wanted)]
    for output, tangent in zip(seeded, bind(jacobian, arguments), strict=True):
        found[output] = tangent
    return results[: len(found)], found


def _transpose(cotangents: Sequence[Any], *arguments: Any, call: Call) -> list[Any]:
    """For a call that is linear in the arguments that are undefined."""
    linear = [i for i, x in enumerate(arguments) if type(x) is ad.UndefinedPrimal]
    known = [i for i in range(len(arguments)) if i not in linear]
    seeded = [output for output, x in enumerate(cotangents) if type(x) is not ad.Zero]
    if not seeded:
        return [None] * len(arguments)
    if call.adjoint_of and known == list(range(len(call.adjoint_of.slots) - len(call.outputs))):
        gradient = call.adjoint_of.with_seeds(len(known), seeded)
    else:
        gradient = call.gradient(linear, seeded)
        gradient = gradient.with_arguments([*known, *range(len(arguments), len(gradient.slots))])
    # The server's gradient is the conjugate transpose, and JAX's the plain one.
    results = bind(gradient, [*(arguments[i] for i in known), *(_conjugate(cotangents[output]) for output in seeded)])
    found = dict(zip(linear, map(_conjugate, results), strict=True))
    return [found.get(i) for i in range(len(arguments))]


def _conjugate(x: Any) -> Any:
    return jnp.conj(x) if jnp.iscomplexobj(x) else x


def _batch(arguments: Sequence[Any], dims: Sequence[int | None], *, call: Call) -> tuple[list[Any], list[int]]:
    mapped = [i for i, dim in enumerate(dims) if dim is not None]
    stacks = [x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(arguments, dims, strict=True)]
    return bind(call.batched(len(stacks[mapped[0]]), mapped), stacks), [0] * len(call.outputs)


# JAX's cache of shape rules would keep thousands of calls alive, and their constants on both sides. There is no public
# way to tell it not to.
vars(util).get("weakref_cache_key_types", set()).add(Call)
_call_p.def_abstract_eval(_results)
_call_p.def_impl(_run_now)
mlir.register_lowering(_call_p, mlir.lower_fun(_run_compiled, multiple_results=True))
ad.primitive_jvps[_call_p] = _jvp
ad.primitive_transposes[_call_p] = _transpose
batching.primitive_batchers[_call_p] = _batch
