"""Random scans, with any program for a body."""

from gradwire_protos.ir.planning import SEED, plan
from gradwire_protos.ir.program import Program, Scan, program_of
from gradwire_protos.ir.spec import Layout


def renumbered(program, places, arity):
    """The program with `arity` inputs, among which its own are at `places`."""

    def moved(refs):
        return tuple(places[ref] if ref < program.arity else ref - program.arity + arity for ref in refs)

    return Program(arity, tuple(node.with_inputs(moved(node.inputs)) for node in program.nodes), moved(program.outputs))


def specs_of(program, inputs):
    """Those of all its values."""
    return [*inputs, *(spec for step in plan(program, inputs).steps for spec in step.results)]


def successor(random, specs, position):
    """A value that can take this one's place in the next turn: mostly the last that is like it."""
    alike = [ref for ref, spec in enumerate(specs) if spec == specs[position]]
    return alike[-1] if random.random() < 0.7 else random.choice(alike)


def scan_of(random, program, inputs):
    """A loop over the program, and the specs of its operands."""
    specs, turns = specs_of(program, inputs), random.choice((0, 1, 2, 3, 3, 5, 5, 9, 17))
    roles = {"carry": [], "sequence": [], "seed": [], "constant": []}
    for position, spec in enumerate(inputs):
        fitting = ("carry", "carry", "sequence") if spec.layout is Layout.DENSE else ("seed",) * (spec == SEED)
        roles[random.choice((*fitting, "constant"))].append(position)
    carry, sequences, seeds, constants = roles.values()
    ys = [ref for ref in program.outputs if not specs[ref].is_sparse]

    def loop(carry, constants, ys, operands):
        order = [*carry, *sequences, *seeds, *constants]
        body = program._replace(outputs=(*(successor(random, specs, ref) for ref in carry), *ys))
        body = renumbered(body, [order.index(ref) for ref in range(len(order))], len(order))
        counts = (len(carry), len(sequences), len(seeds))
        return Scan(body, tuple(map(operands.index, order)), turns, *counts, random.choice((0, 0, 7)))

    past = [carry.pop()] if carry and random.random() < 0.25 else []
    order = [*carry, *sequences, *seeds, *past, *constants]
    scan = loop(carry, past + constants, ys if not carry or random.random() < 0.6 else [], order)
    if past:
        scan = scan._replace(history=loop(past, carry + constants, [], order))
    stacked = {ref: inputs[ref]._replace(shape=(turns, *inputs[ref].shape)) for ref in sequences}
    return program_of(scan), [stacked.get(ref, inputs[ref]) for ref in order]
