"""Scaled dot-product attention."""

from gradwire_protos.ir.spec import Spec
from gradwire_protos.limits import ATTRIBUTE_BOUND
from gradwire_protos.ops.common import broadcast, require, require_real_floating, require_seed, single_or_wider
from gradwire_protos.ops.registry import op


@op("attention", results=2, saves=(0, 1), numbers=True, sparse=False)
def attention(
    query: Spec,
    key: Spec,
    value: Spec,
    seed: Spec,
    *bias: Spec,
    is_causal: bool = False,
    scale: float = 1.0,
    dropout: float = 0.0,
    tf32: bool = False,
) -> tuple[Spec, Spec]:
    """`dropout(softmax(scale * query @ key.mT + bias)) @ value`, and the logsumexp of each row of scores.

    The operands are (batch, heads, length, features). A query that may attend to nothing gives zeros.
    """
    require_real_floating(query, "query")
    require_seed(seed)
    require(len(bias) <= 1, f"there are {len(bias)} biases; expected one at most")
    alike = all(x.ndim == 4 and x.dtype is query.dtype for x in (query, key, value, *bias))
    require(alike, "query, key, value and bias must have four dims and one type")
    fits = key.shape[:3] == value.shape[:3] and (*query.shape[:2], query.shape[3]) == (*key.shape[:2], key.shape[3])
    require(fits, "query and key must differ only in length, and key and value only in features")
    require(key.shape[3], "query and key must have features")
    scores = (*query.shape[:3], key.shape[2])
    require(broadcast(scores, *(x.shape for x in bias)) == scores, f"bias must broadcast to {scores}")
    require(abs(scale) < ATTRIBUTE_BOUND, f"scale is {scale}; expected a finite number")
    require(0 <= dropout <= 1, f"dropout is {dropout}; expected 0 to 1")
    return Spec(query.dtype, (*scores[:3], value.shape[3])), Spec(single_or_wider(query.dtype), scores[:3])
