"""The protocol's fixed limits."""

MAX_RANK = 24  # CUDA's elementwise kernels stop at 25 dims, and a complex tensor's real view adds one.
MAX_SPARSE_DIM = 8
MAX_ELEMENTS = 2**63 - 1
MAX_PROGRAM_NODES = 10_000
MAX_OPERANDS = 10_000
MAX_DERIVATIVE_ORDER = 10
MAX_SCAN_TURNS = 2**40
MAX_MESSAGE_BYTES = 4 << 20
# An attribute that torch takes as a float32 must be smaller than this in size.
ATTRIBUTE_BOUND = 1e38

PUBLISHED = {
    "rank": MAX_RANK,
    "sparse_dims": MAX_SPARSE_DIM,
    "elements": MAX_ELEMENTS,
    "program_nodes": MAX_PROGRAM_NODES,
    "operands": MAX_OPERANDS,
    "derivative_order": MAX_DERIVATIVE_ORDER,
    "scan_turns": MAX_SCAN_TURNS,
    "message_bytes": MAX_MESSAGE_BYTES,
}
