"""The public ops, written out so that editors can complete them."""

from gradwire.api.ops.arranging import ArrangingOps
from gradwire.api.ops.core import CoreOps
from gradwire.api.ops.dense import DenseOps
from gradwire.api.ops.filters import FilterOps
from gradwire.api.ops.generated import GeneratedOps
from gradwire.api.ops.indexing import IndexingOps
from gradwire.api.ops.ordering import OrderingOps
from gradwire.api.ops.reductions import ReductionOps


class Ops(CoreOps, DenseOps, ReductionOps, FilterOps, OrderingOps, IndexingOps, ArrangingOps, GeneratedOps):
    """The methods of `Client` itself: the ops that torch has at its top level."""
