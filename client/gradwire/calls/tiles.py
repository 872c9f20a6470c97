"""The parts of a call's operands and results that one tile covers, and how a tile is cut further."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from gradwire_protos.ir.cuts import Cut
from gradwire_protos.ir.indices import Array
from gradwire_protos.ir.spec import Spec

# While another dim can be cut instead, a tile stays this many times as long as its margin.
_MARGINS_PER_TILE = 4

# For each dim of a tensor that is cut, the positions that a tile has.
Spans = dict[int, range]


class Part(NamedTuple):
    """An operand or a result, or some of one. `array` is None for an operand whose values are not read."""

    spec: Spec
    array: Array | None

    def narrowed(self, spans: Spans) -> "Part":
        """A view, unless a span goes beyond an end and so wraps round."""
        shape, array = self.spec.shape, self.array
        if array is not None and spans:
            beyond = {dim: span for dim, span in spans.items() if span.start < 0 or span.stop > shape[dim]}
            array = array[_index({dim: span for dim, span in spans.items() if dim not in beyond})]
            if beyond:
                every = [np.arange(length) for length in array.shape[: max(beyond) + 1]]
                for dim, span in beyond.items():
                    every[dim] = np.arange(span.start, span.stop) % shape[dim]
                array = array[np.ix_(*every)]
        return Part(self.spec._replace(shape=_shape_of(self.spec, spans)), array)


def _shape_of(spec: Spec, spans: Spans) -> tuple[int, ...]:
    return tuple([len(spans[dim]) if dim in spans else length for dim, length in enumerate(spec.shape)])


def _index(spans: Spans) -> tuple[slice, ...]:
    dims = range(max(spans, default=-1) + 1)
    return tuple([slice(spans[dim].start, spans[dim].stop) if dim in spans else slice(None) for dim in dims])


class Tile(NamedTuple):
    # The whole call's.
    inputs: Sequence[Part]
    outputs: Sequence[Part]
    # For each cut, in the order of preference: the positions whose results this tile gives.
    spans: dict[Cut, range]

    @classmethod
    def whole(cls, inputs: Sequence[Part], outputs: Sequence[Part], cuts: Sequence[Cut]) -> "Tile":
        return cls(inputs, outputs, {cut: range(_length(inputs, cut)) for cut in cuts})

    def _with_margins(self, cut: Cut) -> range:
        span, length = self.spans[cut], _length(self.inputs, cut)
        if cut.wraps and len(span) < length:
            return range(span.start - cut.margin, span.stop + cut.margin)
        return range(max(span.start - cut.margin, 0), min(span.stop + cut.margin, length))

    def _read_of(self, position: int) -> Spans:
        return {dim: self._with_margins(cut) for cut in self.spans if (dim := cut.inputs[position]) is not None}

    def _given_of(self, position: int) -> Spans:
        return {dim: span for cut, span in self.spans.items() if (dim := cut.outputs[position]) is not None}

    def operands(self) -> list[Part]:
        return [part.narrowed(self._read_of(at)) for at, part in enumerate(self.inputs)]

    def targets(self) -> list[Part]:
        """Where its results belong."""
        return [part.narrowed(self._given_of(at)) for at, part in enumerate(self.outputs)]

    def without_margins(self, position: int, result: Array) -> Array:
        kept = {}
        for cut, span in self.spans.items():
            if cut.margin and (dim := cut.outputs[position]) is not None:
                start = span.start - self._with_margins(cut).start
                kept[dim] = range(start, start + len(span))
        return result[_index(kept)] if kept else result

    def nbytes(self) -> int:
        parts = [(part, self._read_of(at)) for at, part in enumerate(self.inputs) if part.array is not None]
        parts += [(part, self._given_of(at)) for at, part in enumerate(self.outputs)]
        return sum([prod(_shape_of(part.spec, spans)) * part.spec.dtype.itemsize for part, spans in parts])

    def next_cut(self) -> tuple[Cut, int] | None:
        """The cut to make, and the most pieces that it should give. Below its margin, a tile would hardly shrink."""
        for margins in (_MARGINS_PER_TILE, 1):
            for cut, span in self.spans.items():
                if (most := len(span) // max(margins * cut.margin, 1)) > 1:
                    return cut, most
        return None

    def split(self, cut: Cut, count: int) -> Iterator["Tile"]:
        span = self.spans[cut]
        step = ceil(len(span) / count)
        for start in range(0, len(span), step):
            yield self._replace(spans=self.spans | {cut: span[start : start + step]})


def _length(inputs: Sequence[Part], cut: Cut) -> int:
    return max(part.spec.shape[dim] for part, dim in zip(inputs, cut.inputs, strict=True) if dim is not None)
