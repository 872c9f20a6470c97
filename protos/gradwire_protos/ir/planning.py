"""Checks a program against the specs of its inputs, and finds the spec of every value."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradwire_protos import limits
from gradwire_protos.errors import InvalidArgument, LimitExceeded
from gradwire_protos.ir import dtypes
from gradwire_protos.ir.program import Apply, Node, Program, Scan, Vjp, saved_outputs
from gradwire_protos.ir.spec import Layout, Spec, check_spec

SEED = Spec(dtypes.INT64, (), Layout.SCALAR)
# An op on tiny tensors takes about as long as writing this many bytes does.
_BYTES_PER_STEP = 32 << 10


class Step(NamedTuple):
    node: Node
    operands: tuple[Spec, ...]
    results: tuple[Spec, ...]
    # Whether a sparse operand has a number of entries that only its kernel will find.
    has_uncounted_operand: bool
    # For a Vjp, the plan of the program that it differentiates. For a Scan, that of its body.
    inner: "Plan | None" = None
    # For a Scan that has a history, the step of that.
    history: "Step | None" = None


class Plan(NamedTuple):
    program: Program
    inputs: tuple[Spec, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Spec, ...]
    # For each step, the values that nothing needs once it has run.
    finished: list[list[int]]


def plan(program: Program, inputs: Sequence[Spec]) -> Plan:
    specs = list(inputs)
    steps: list[Step] = []
    last_use: dict[int, int] = {}
    for node in program.nodes:
        step = plan_step(node, _pick(specs, node.inputs, "an operand"))
        last_use.update(dict.fromkeys((*node.inputs, *range(len(specs), len(specs) + len(step.results))), len(steps)))
        steps.append(step)
        specs.extend(step.results)
    outputs = _pick(specs, program.outputs, "an output")
    if any(spec.layout is Layout.SCALAR for spec in outputs):
        raise InvalidArgument("an output is a number; expected a tensor")
    finished: list[list[int]] = [[] for _ in steps]
    for value in last_use.keys() - program.outputs:
        finished[last_use[value]].append(value)
    return Plan(program, tuple(inputs), tuple(steps), outputs, finished)


def _pick(specs: Sequence[Spec], positions: Sequence[int], role: str) -> tuple[Spec, ...]:
    if positions and max(positions) >= len(specs):
        raise InvalidArgument(f"{role} refers to value {max(positions)}, but there are only {len(specs)}")
    return tuple([specs[position] for position in positions])


def plan_step(node: Node, operands: tuple[Spec, ...]) -> Step:
    is_uncounted = any(spec.is_sparse and spec.nnz is None for spec in operands)
    if isinstance(node, Apply):
        return Step(node, operands, node.op.infer(operands, node.params, node.prefer_double), is_uncounted)
    if isinstance(node, Scan):
        body = plan(node.program, _body_inputs(node, operands))
        return Step(node, operands, _scan_results(node, body), is_uncounted, body, _plan_history(node, operands))
    arity = node.program.arity
    inner = plan(node.program, operands[:arity])
    _check_saved(node, inner, operands[arity : arity + len(node.saved)])
    _check_cotangents(node, inner, operands[arity + len(node.saved) :])
    gradients = _gradient_specs(node, inner)
    return Step(node, operands, inner.outputs + gradients if node.with_outputs else gradients, is_uncounted, inner)


def _body_inputs(node: Scan, operands: Sequence[Spec]) -> list[Spec]:
    if (end := node.first_turn + node.turns) > limits.MAX_SCAN_TURNS:
        raise LimitExceeded(f"scan: the length is {end}; the limit is {limits.MAX_SCAN_TURNS}")
    if (named := node.carries + node.sequences + node.seeds) > len(operands):
        raise InvalidArgument(f"scan: there are {len(operands)} operands, but {named} carries, sequences and seeds")
    carry, sequences, seeds, constants = node.split(operands)
    for spec in (*carry, *sequences):
        if spec.layout is not Layout.DENSE:
            raise InvalidArgument(f"scan: a carry or a sequence is {spec}; expected a dense tensor")
    for spec in sequences:
        if spec.shape[:1] != (node.turns,):
            raise InvalidArgument(f"scan: a sequence is {spec}; expected a first dim of {node.turns}")
    for spec in seeds:
        if spec.shape or spec.is_sparse or spec.dtype is not dtypes.INT64:
            raise InvalidArgument(f"scan: a seed is {spec}; expected one int64")
    return [*carry, *(Spec(spec.dtype, spec.shape[1:]) for spec in sequences), *[SEED] * len(seeds), *constants]


def _scan_results(node: Scan, body: Plan) -> tuple[Spec, ...]:
    if len(body.outputs) < (least := max(node.carries, 1)):
        raise InvalidArgument(f"scan: the body has {len(body.outputs)} outputs; expected at least {least}")
    carry, ys = body.outputs[: node.carries], body.outputs[node.carries :]
    for position, (before, after) in enumerate(zip(body.inputs, carry, strict=False)):
        if before != after:
            raise InvalidArgument(f"scan: carry {position} is {before}, but the body returns {after}")
    for spec in ys:
        if spec.is_sparse:
            raise InvalidArgument(f"scan: the body returns {spec}, but only dense tensors can be stacked")
    return (*carry, *(check_spec(Spec(spec.dtype, (node.turns, *spec.shape))) for spec in ys))


def _plan_history(node: Scan, operands: Sequence[Spec]) -> Step | None:
    if not (past := node.history):
        return None
    if past.history or past.turns != node.turns or past.result_count != past.carries:
        raise InvalidArgument(f"scan: its history must have {node.turns} turns, stack nothing, and have no history")
    if min(past.inputs[: past.carries], default=0) < node.carries + node.sequences + node.seeds:
        raise InvalidArgument("scan: the carry of its history must be among its constants")
    return plan_step(past, _pick(operands, past.inputs, "an operand of the history"))


def bytes_written(step: Step) -> int:
    """The size of the step's dense results. Those of all a loop's turns count, so this tells how long a loop takes."""
    own = sum([spec.values_bytes for spec in step.results if not spec.is_sparse])
    if step.inner is None:
        return own
    if isinstance(step.node, Scan):
        return (
            own
            + step.node.turns * bytes_per_turn(step.inner)
            + (2 * bytes_written(step.history) if step.history else 0)
        )
    return own + sum([bytes_written(each) for each in step.inner.steps if each.inner])


def bytes_per_turn(body: Plan) -> int:
    return _BYTES_PER_STEP + sum([max(bytes_written(step), _BYTES_PER_STEP) for step in body.steps])


def _check_saved(node: Vjp, inner: Plan, given: Sequence[Spec]) -> None:
    if node.saved and (node.with_outputs or node.saved != saved_outputs(node.program)):
        raise InvalidArgument(f"backward does not take the saved results {list(node.saved)}")
    for position, spec in zip(node.saved, given, strict=True):
        if spec != inner.outputs[position]:
            raise InvalidArgument(f"the saved result is {spec}; expected {inner.outputs[position]}")


def _check_cotangents(node: Vjp, inner: Plan, given: Sequence[Spec]) -> None:
    if not node.seeded or len(set(node.seeded)) != len(node.seeded):
        raise InvalidArgument(f"backward needs cotangents of distinct results, but has {list(node.seeded)}")
    for result, cotangent in zip(_pick(inner.outputs, node.seeded, "a cotangent"), given, strict=True):
        if not result.dtype.is_inexact:
            raise InvalidArgument(f"a result that is {result} has no gradient, so it takes no cotangent")
        if result.is_sparse and not cotangent.is_sparse:
            # Whether there is a value for each entry shows only once the pattern has been computed.
            fits = cotangent.ndim > 0 and cotangent.shape[1:] == result.dense_shape
        else:
            fits = cotangent.shape == result.shape
        if not fits or cotangent.dtype is not result.dtype or cotangent.layout is Layout.SCALAR:
            raise InvalidArgument(f"the cotangent is {cotangent}, but its result is {result}")


def _gradient_specs(node: Vjp, inner: Plan) -> tuple[Spec, ...]:
    if not node.wanted or len(set(node.wanted)) != len(node.wanted):
        raise InvalidArgument(f"wanted is {list(node.wanted)}; expected distinct floating operands")
    wanted = _pick(inner.inputs, node.wanted, "wanted")
    for position, spec in zip(node.wanted, wanted, strict=True):
        if not has_gradient(spec):
            raise InvalidArgument(f"operand {position} is {spec}, which has no gradient")
        if spec.is_sparse and spec.nnz is None:
            raise InvalidArgument(
                f"operand {position} is a sparse intermediate, whose gradient has no known length; "
                "give it its values by sparse.with_values first"
            )
    return tuple([spec.values_spec() for spec in wanted])


def has_gradient(spec: Spec) -> bool:
    return spec.dtype.is_inexact and spec.layout is not Layout.SCALAR


def nested_steps(step: Step) -> Iterator[Step]:
    """The step, and all those of its body and its history."""
    yield step
    for inner in step.inner.steps if step.inner else ():
        yield from nested_steps(inner)
    if step.history:
        yield from nested_steps(step.history)
