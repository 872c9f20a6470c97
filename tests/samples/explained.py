"""Where gradwire departs from torch on purpose."""

import torch


def _lower_median(method, own):
    def theirs(*args, **kwargs):
        found = own(*args, **kwargs)
        return found if isinstance(found, torch.Tensor) else found.values

    return lambda *args, **kwargs: method(*args, **kwargs, mode="min"), theirs


def _stable_topk(method, own):
    def theirs(x, k, dim=-1, largest=True, sorted=True):
        indices = x.sort(dim=dim, descending=largest, stable=True).indices
        return own(x, k, dim, largest).values, indices.narrow(dim, 0, k) if x.ndim else indices

    return method, theirs


# From a method and torch's function to two that take a sample's arguments, and should agree.
CALLS = {
    "where": lambda method, own: (lambda x, condition, y: method(condition, x, y), own),
    "einsum": lambda method, own: (lambda tensors, equation: method(equation, tensors), own),
    "topk": _stable_topk,
    "nanmedian": _lower_median,
}
# A pattern in an error, and the words of docs/differences.md that explain it.
REFUSALS = {
    r"^(mul|sum): .*CSR .* (dense|several batch) dims": "CSR with dense dims or several batch dims",
    r"^(logaddexp|logsumexp): .*must be real": "complex `logaddexp` and `logsumexp`",
    r"^norm: .*p is 'nuc'": '`norm(p="nuc")`',
    r"^unique: .*dim is": "`unique(dim=)`",
    r"^(std|var): .*('unbiased'|dim is (True|False))": "`unbiased`",
    r"^scatter: .*'reduce'": "`scatter(reduce=)`",
    r"^cat: .*shape \(0,\)": "`cat` with an empty vector",
    r"^(gather|index_put): .*index must be int32.*(bool|uint8)": "An index of bool or uint8",
    r"^to: .*'memory_format'": "`memory_format`",
}
# All of their samples are refused.
ABSENT = {"norm.nuc", "std.unbiased", "var.unbiased", "to"}
