"""Unions, intersections and symmetric differences. The lengths of the results cost round trips."""

from typing import Any

import numpy as np

from gradwire.frontends.numpy.core.primitives import ArrayLike
from gradwire.frontends.numpy.lib.operands import Remote, arrays
from gradwire.frontends.numpy.standard import elementwise, sets, sorting


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Remote:
    return np.unique(np.concatenate(arrays(ar1, ar2), None))


def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    given = arrays(ar1, ar2)
    distinct = [] if assume_unique else [sets.distinct(x, equal_nan=True) for x in given]
    members: list[Remote] = [each.values for each in distinct] or given
    merged: Remote
    merged, origins = sorting.ordered(np.concatenate(members, None), 0)
    # The sort is stable, so of two equal neighbours the first is from `ar1`.
    pairs = np.flatnonzero(merged[:-1] == merged[1:])
    if not return_indices:
        return merged[pairs]
    first, second = origins[pairs], origins[pairs + 1] - members[0].size
    return merged[pairs], *((distinct[0].indices[first], distinct[1].indices[second]) if distinct else (first, second))


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Remote:
    members = [x if assume_unique else np.unique(x) for x in arrays(ar1, ar2)]
    found = sets.distinct(np.concatenate(members, None), equal_nan=False)
    return found.values[elementwise.equal(found.counts, 1)]
