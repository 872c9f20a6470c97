"""Blocks: several ops that are recorded as one, so that repeating them costs the client no more than one op does."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from gradwire.graph.records import Block, Record, Signature
from gradwire.graph.values import Pending, Value
from gradwire_protos.ir.program import Apply, Node

# Each block records the views of its operands for itself, and one of them may have to copy.
_VIEWS = frozenset(("reshape", "permute", "expand", "slice", "as_strided"))


def block_of(
    records: Sequence[Record], operands: Sequence[Sequence[object]], inputs: Sequence[object], outputs: Sequence[Value]
) -> Block:
    """Each record reads its `operands`, which are among the `inputs` or are results of earlier records."""
    made = [result for record in records for result in record.results]
    number_of: Mapping[object, int] = {each: number for number, each in enumerate((*inputs, *made))}
    wiring = tuple([tuple([number_of[each] for each in own]) for own in operands])
    signatures = tuple([record.signature for record in records])
    return Block(len(inputs), signatures, wiring, tuple([number_of[each] for each in outputs]))


def signature_of(block: Block) -> Signature:
    specs = [spec for signature in block.signatures for spec in signature.results]
    results = tuple([specs[number - block.arity] for number in block.outputs])
    nbytes, weight = sum([x.result_bytes for x in block.signatures]), sum([x.weight for x in block.signatures])
    return Signature(block, results, nbytes, weight, False)


# Equal blocks get one signature, by which a flush is then recognised.
shared_signature_of = lru_cache(4096)(signature_of)


def nodes_of(block: Block) -> list[Node]:
    return [signature.node for signature in block.signatures]  # type: ignore[misc]


def expanded(records: Sequence[Record]) -> list[Record]:
    """The same work, with a record for each op. Nothing can reach the values that stay within a block."""
    flat: list[Record] = []
    views: dict[tuple[Signature, Value], Value] = {}
    for record in records:
        block = record.signature.node
        if type(block) is not Block:
            flat.append(record)
            continue
        values, outputs = list(record.operands), dict(zip(block.outputs, record.results, strict=True))
        sites = block.sites or [record.site] * len(block.inputs)
        for signature, inputs, site in zip(block.signatures, block.inputs, sites, strict=True):
            operands, first = [values[number] for number in inputs], len(values)
            is_view = type(signature.node) is Apply and signature.node.op.name in _VIEWS and first not in outputs
            if is_view and (known := views.get((signature, operands[0]))):
                values.append(known)
                continue
            for spec in signature.results:
                values.append(outputs.get(len(values)) or Value(spec, site, Pending.CUT))
            if is_view:
                views[signature, operands[0]] = values[first]
            flat.append(Record(signature, operands, values[first:], site))
    return flat
