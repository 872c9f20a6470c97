"""torch's own table of ops and their samples. It needs expecttest."""

from torch.testing._internal import common_utils
from torch.testing._internal.common_methods_invocations import SampleInput, op_db
from torch.testing._internal.opinfo import core

__all__ = ["SampleInput", "op_db"]

# For each entry, torch searches the stack for a test case of its own, which would take most of a test's time.
common_utils.extract_test_fn = core.extract_test_fn = lambda: None
