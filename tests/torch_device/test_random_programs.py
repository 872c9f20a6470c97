"""Random torch programs on the CPU and on the device.

After every line, both sides have the same values, gradients, shared memory and counts of writes, or both have raised.
"""

import copy
import io
import random
import re
import warnings

import pytest
import torch
from torch import nn


def lines(text):
    return [line.strip() for row in text.strip().splitlines() for line in row.split(" | ")]


# `a` and `b` are any earlier dense tensors, `s` and `t` sparse ones, and `new` is kept for later lines.
VIEWS = lines("""
new = a.t() | new = a[1:] | new = a[..., 0] | new = a.view(-1) | new = a.reshape(-1) | new = a.detach() | new = a.data
new = a.diagonal() | new = a.expand(2, *a.shape) | new = a.contiguous() | new = a.unsqueeze(0) | new = a[::2]
new = a.narrow(0, 1, 1) | new = a.clone() | new = a.to(device) | new = a.float() | a.t_() | a.squeeze_()
""")
ARITHMETIC = lines("""
new = a * b | new = a + 1 | new = a.sin() | new = a @ b | new = a.sum(0) | new = a[index] | new = torch.cat([a, b])
new = a.detach().clone().requires_grad_() | a.requires_grad_() | a.sum().backward()
a.sin().sum().backward(retain_graph=True) | a.grad = None | new = a.grad
new = torch.autograd.grad((a * a).sum(), b, create_graph=True)[0]
""")
WRITES = lines("""
a.mul_(2) | a.add_(b) | a.copy_(b) | a.zero_() | a.fill_(3) | a[0] = 5 | a[index] = 1 | a[a > 0] = -1 | a.data.sub_(1)
a.data = b.data | a.detach().neg_() | with torch.no_grad(): a += 1 | torch.add(a, 1, out=b) | a.index_add_(0, index, b)
torch._foreach_mul_([a], 2.0) | torch._foreach_copy_([a], [b]) | a.clamp_(-1, 1) | a[1:].add_(a[:-1])
""")
COPIES = lines("""
new = copy.copy(a) | new = copy.deepcopy(a) | new, other = copy.deepcopy([a, b]) | new = a.cpu().to(device, copy=True)
new = put(a) | new = nn.Parameter(a.detach())
""")
MODULES = lines("""
new = model(a) | new = model[0].weight | new = model[1].running_mean | optimizer.step() | optimizer.zero_grad()
model(torch.eye(3, device=device, dtype=torch.float64)).sin().sum().backward() | model.eval() | model.train()
model.cpu().to(device); drop(model) | put(model.cpu()); drop(model) | put((model.cpu(), optimizer)); drop(model)
model.load_state_dict(saved(model.state_dict())) | optimizer.load_state_dict(saved(optimizer.state_dict()))
model, optimizer = copy.deepcopy((model, optimizer)) | nn.utils.clip_grad_norm_(model.parameters(), 0.1)
""")
SPARSE = lines("""
sparse = torch.sparse_coo_tensor(positions, a.flatten()[:4], (3, 3)) | sparse = s.coalesce() | sparse = s.t()
sparse = torch.sparse_csr_tensor(crow, col, a.flatten()[:4], (3, 3)) | sparse = s * 2 | sparse = -s | sparse = s.abs()
sparse = s.clone() | sparse = s.detach() | sparse = s + s | sparse = s / 2
sparse = s.to_sparse_csr() | sparse = s.to_sparse()
sparse = s.to_sparse_csc() | sparse = s.cpu().to(device, copy=True)
sparse = copy.deepcopy(s) | sparse = copy.copy(s.detach())
sparse = a.detach().sparse_mask(s) | new = s._values() | new = s.values() | new = s.to_dense()
s._values().mul_(2) | s.values().data.sub_(0.5) | s.values().mul_(2) | s.mul_(3) | s.div_(2) | s.neg_()
s.abs_() | s.add_(s) | new = torch.sparse.mm(s, a) | s._indices()[0, :1].zero_() | s.zero_() | s.copy_(t)
""")
OPTIMIZERS = [
    lambda given: torch.optim.SGD(given, 0.1, momentum=0.5, foreach=True),
    lambda given: torch.optim.Adagrad(given, 0.1, eps=1e-3),
    lambda given: torch.optim.AdamW(given, 0.1, eps=1e-3),
    lambda given: torch.optim.NAdam(given, 0.1, eps=1e-3),
]


def saved(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file)


class Side:
    def __init__(self, seed, device, put, sync):
        self.sync = sync
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 3)).double()
        model[3].weight = model[0].weight
        optimizer = OPTIMIZERS[seed % len(OPTIMIZERS)](model.parameters())
        listed = torch.sparse_coo_tensor([[2, 0, 2, 1], [0, 1, 0, 2]], torch.randn(4, dtype=torch.float64), (3, 3))
        self.dense = [torch.randn(3, 3, dtype=torch.float64).to(device).requires_grad_(x) for x in (True, False, False)]
        self.sparse = [listed.to(device), listed.to_sparse_csr().to(device)]
        given = {"index": [2, 0, 1], "positions": torch.randint(3, (2, 4)), "crow": [0, 2, 2, 4], "col": [0, 2, 0, 1]}
        self.names = {name: torch.as_tensor(x).to(device) for name, x in given.items()}
        self.names |= {"model": model.to(device), "optimizer": optimizer, "device": device, "put": put}
        self.names |= {"torch": torch, "nn": nn, "copy": copy, "saved": saved, "drop": self.drop}

    def drop(self, model):
        """A move cuts the model loose from its earlier graphs and views, which the CPU's stays tied to."""
        for x in (*model.parameters(), *model.buffers()):
            x.data, x.grad = x.data.clone(), None if x.grad is None else x.grad.detach().clone()
        self.dense, self.sparse = ([x.detach().clone() for x in group] for group in (self.dense, self.sparse))

    def execute(self, line, names, picks):
        exec(line, names)

    def run(self, line, picks):
        names = self.names | {name: (self.dense if name in "ab" else self.sparse)[at] for name, at in picks.items()}
        try:
            with warnings.catch_warnings(action="ignore"):
                self.execute(line, names, picks)
                # An error in the data shows only now.
                self.sync()
        except (RuntimeError, ValueError, IndexError, TypeError) as error:
            return error
        self.names |= {name: names[name] for name in ("model", "optimizer")}
        self.dense += [names[name] for name in ("new", "other") if names.get(name) is not None]
        self.sparse += [names["sparse"]] if "sparse" in names else []
        return None

    def has_broken_view(self):
        """autograd raises if it cannot take a view again after a write, as for a sparse base or one after `t_()`."""
        try:
            return not [x.grad_fn for x in self.dense]
        except RuntimeError:
            return True

    def state(self):
        """All that a program could see, with each storage as the first tensor that has it."""
        tensors = [*self.dense, *[parts(x)[-1] for x in self.sparse]]
        storages = [x.untyped_storage().data_ptr() if x.numel() else None for x in tensors]
        traits = [
            (x.requires_grad, x.is_leaf, x.layout, x.is_sparse and (x.is_coalesced() or x._nnz() < 2))
            for x in self.sparse
        ]
        traits += [(x.requires_grad, x.is_leaf, x.is_contiguous()) for x in self.dense]
        leaves = [x for x in (*self.dense, *self.names["model"].parameters()) if x.is_leaf]
        values = [self.dense, [(*parts(x), x.detach().to_dense()) for x in self.sparse], [x.grad for x in leaves]]
        return [*values, list(self.names["model"].state_dict().values())], (traits, list(map(storages.index, storages)))


class CapturingSide(Side):
    """Runs each line as a captured function, to which odd seeds pass its tensors, and even ones leave them."""

    def __init__(self, seed, remote):
        super().__init__(seed, remote.device, remote.put, remote.sync)
        self.capture, self.functions, self.passes = remote.capture, {}, seed % 2

    def execute(self, line, names, picks):
        used = [name for name in picks if re.search(rf"\b{name}\b", line)]
        given = {name: names[name] for name in used if self.passes}
        key = line, self.passes or tuple(id(names[name]) for name in used)
        if key not in self.functions:
            scope, results = dict(names), "{name: x for name, x in locals().items() if name not in 'abst'}"
            declared = "pass" if "a" in given else "global a"
            exec(f"def step({', '.join(given)}):\n    {declared}\n    {line}\n    return {results}", scope)
            self.functions[key] = self.capture(scope["step"])
        names.update(self.functions[key](**given))


def parts(x):
    x = x.detach()
    if x.is_sparse:
        return x._indices(), x._values()
    rows = x if x.layout is torch.sparse_csr else x.t()
    return rows.crow_indices(), rows.col_indices(), rows.values()


def is_ambiguous(line, home, picks):
    """Whether torch's own answer depends on the order of its kernel's loop, or on an invariant that the line breaks."""
    a, b, s = home.dense[picks["a"]], home.dense[picks["b"]], home.sparse[picks["s"]]
    is_one_storage = a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
    has_gaps = not all(x.is_contiguous() or (x.ndim == 2 and x.t().is_contiguous()) for x in (a, b))
    if line in WRITES and ("b" in line.replace("sub", "") and is_one_storage and (has_gaps or "foreach" in line)):
        return True
    if line in WRITES and line.startswith("a[") and 0 in a.stride():
        return True
    if line == "s.zero_()" and not s.is_sparse:
        # It clears the offsets in place, which other tensors may share without their values.
        return sum(not x.is_sparse and parts(x)[0].data_ptr() == parts(s)[0].data_ptr() for x in home.sparse) > 1 or (
            parts(s)[0].data_ptr() == home.names["crow"].data_ptr()
        )
    if "[:4]" in line and a.numel() < 4:
        return True
    if line == "a[1:].add_(a[:-1])":
        return not a.is_contiguous()
    return line.startswith("s._indices") and s.is_sparse and (s.is_coalesced() or s.requires_grad)


def follow(remote, seed, choices, length=25, times=1, is_captured=False):
    """Gives the lines that ran on both sides, and those that raised on both."""
    draw, story, ran, raised = random.Random(seed), f"seed {seed}", [], []
    home = Side(seed, torch.device("cpu"), copied_as_by_put, lambda: None)
    away = CapturingSide(seed, remote) if is_captured else Side(seed, remote.device, remote.put, remote.sync)
    for turn in range(length * times):
        if turn % times == 0:
            picks = {name: draw.randrange(len(home.dense if name in "ab" else home.sparse)) for name in "abst"}
            line = draw.choice(choices)
        if is_ambiguous(line, home, picks):
            continue
        story += f"\n{line} with {picks}"
        expected, found = home.run(line, picks), away.run(line, picks)
        if (expected and not found and is_gap_in_torch(expected, line)) or re.search(
            "resize a clone|cannot read", str(found)
        ):
            break
        assert bool(found) == bool(expected), f"{story}\n{found!r} for {expected!r}"
        if expected:
            assert ("modified by an inplace" in str(found)) == ("modified by an inplace" in str(expected)), story
            raised.append(line)
            if "backward" in line or "step" in line or "recorded at" in str(found):
                # What it has changed before its error depends on the order of its work.
                break
        else:
            ran.append(line)
        if home.has_broken_view() or away.has_broken_view():
            break
        (values, traits), (expected_values, expected_traits) = away.state(), home.state()
        assert traits == expected_traits, story
        torch.testing.assert_close(
            remote.get(values),
            expected_values,
            rtol=1e-4,
            atol=1e-5,
            equal_nan=True,
            msg=lambda x, s=story: f"{s}\n{x}",
        )
    return ran, raised


def copied_as_by_put(x):
    if not isinstance(x, torch.Tensor) or isinstance(x, nn.Parameter):
        return x
    return x.detach().clone().requires_grad_(x.requires_grad) if x.is_leaf else x.clone()


def is_gap_in_torch(error, line):
    """torch has no kernel for this layout, where we have an answer."""
    words = ("Sparse", "sparse compressed", *["Dimension out of range", "must be a matrix"] * ("sparse.mm" in line))
    return isinstance(error, NotImplementedError) or any(word in str(error) for word in words)


GROUPS = {
    "dense": VIEWS + ARITHMETIC + WRITES + COPIES,
    "modules": MODULES * 2 + WRITES + VIEWS,
    "sparse": SPARSE * 2 + ARITHMETIC + WRITES,
}


def over_groups(*quick):
    groups = [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in GROUPS]
    return pytest.mark.parametrize("group", groups)


@over_groups("dense")
def test_random_programs(remote, group):
    outcomes = [follow(remote, seed, GROUPS[group]) for seed in range(80)]
    ran, raised = ({line for outcome in outcomes for line in outcome[side]} for side in (0, 1))
    assert len(ran) > 0.9 * len(set(GROUPS[group])) and len(raised) > 10


@pytest.mark.filterwarnings("ignore:.*is captured")
@pytest.mark.parametrize("is_captured", [False, True], ids=["repeated", "captured"])
@over_groups("dense", "modules")
def test_random_programs_whose_lines_repeat(remote, group, is_captured):
    choices = [line for line in GROUPS[group] if not (is_captured and re.search(r"cpu\(|saved|model, opt|put\(", line))]
    outcomes = [follow(remote, seed, choices, 8, 4, is_captured) for seed in range(24)]
    assert len({line for ran, _ in outcomes for line in ran}) > 0.6 * len(set(choices))
