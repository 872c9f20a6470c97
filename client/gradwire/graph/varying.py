"""Turns an attribute into operands once a line keeps changing it, so `x[i:i + 10]` is one program for every `i`."""

from collections.abc import Hashable, Sequence
from typing import Any

from gradwire.graph.arguments import node_for
from gradwire.graph.refs import Graph, Ref
from gradwire.graph.sites import Site
from gradwire.graph.watching import setting
from gradwire_protos.ir.program import Apply
from gradwire_protos.ops import OPS
from gradwire_protos.ops.varying import VARYING

MAY_VARY = frozenset(OPS[name] for name in VARYING)
# One line may well take a few fixed slices, as `chunk` does, and the server is quicker with those.
_MOST_FIXED = 4
_MOST_LINES = 4_096


class _Seen(set[Any]):
    def is_fixed(self) -> bool:
        return len(self) <= _MOST_FIXED


class Variations:
    def __init__(self) -> None:
        self._seen: dict[Hashable, _Seen] = {}

    def general_form(
        self, graph: Graph, node: Apply, operands: Sequence[Ref], site: Site
    ) -> tuple[Apply, Sequence[Ref]]:
        """For a node whose op is among `MAY_VARY`, and which takes these operands."""
        (name, twin), x = VARYING[node.op.name], operands[0].value.spec
        others = dict(node.params)
        given = others.pop(name)
        if name == "p" and (x.is_sparse or not x.dtype.is_inexact or type(given) not in (int, float)):
            return node, operands
        if len(self._seen) > _MOST_LINES:
            self._seen = {}
        seen = self._seen.setdefault((site.place, twin, x, *others.values()), _Seen())
        if seen.is_fixed():
            seen.add(given)
        # A recipe with the fixed form has to go once the line varies.
        if seen.is_fixed() and setting(seen.is_fixed):
            return node, operands
        numbers = map(graph.number, given if type(given) is tuple else (given,))
        return node_for(OPS[twin], (), others, node.prefer_double), [*operands, *numbers]
