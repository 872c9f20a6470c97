"""Einstein summation equations."""

import re
from collections import Counter
from collections.abc import Sequence

from gradwire_protos.ir.spec import Shape
from gradwire_protos.ops.common import broadcast, require

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _split(term: str) -> tuple[str, bool, str]:
    match = _TERM.fullmatch(term)
    require(match, f"equation has the term {term[:40]!r}; expected letters and at most one '...'")
    assert match is not None
    return match[1], bool(match[2]), match[3]


def result_shape(equation: str, shapes: Sequence[Shape]) -> Shape:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    require(len(terms) == len(shapes), f"equation has {len(terms)} terms for {len(shapes)} operands")
    lengths: dict[str, int] = {}
    uses: Counter[str] = Counter()
    batch: Shape = ()
    for term, shape in zip(terms, shapes, strict=True):
        before, has_ellipsis, after = _split(term)
        spare = len(shape) - len(before) - len(after)
        require(spare == 0 or (spare > 0 and has_ellipsis), f"the term {term!r} does not fit shape {shape}")
        end = len(before) + spare
        batch = broadcast(batch, shape[len(before) : end])
        own: dict[str, int] = {}
        for letter, length in zip(before + after, shape[: len(before)] + shape[end:], strict=True):
            require(own.setdefault(letter, length) == length, f"{letter} has two lengths within {term!r}")
            known = lengths.get(letter, 1)
            require(1 in (known, length) or known == length, f"{letter} has lengths {known} and {length}")
            lengths[letter] = length if known == 1 else known
            uses[letter] += 1
    if not arrow:
        output = "..." + "".join(sorted(letter for letter, count in uses.items() if count == 1))
    before, has_ellipsis, after = _split(output)
    letters = before + after
    is_valid = len(set(letters)) == len(letters) and set(letters) <= set(lengths)
    require(is_valid, f"the output {output!r} must name letters of the inputs, each once")
    return (*(lengths[c] for c in before), *(batch if has_ellipsis else ()), *(lengths[c] for c in after))
