"""Tensors that compute and record nothing. A step on them is the least that any recorder in Python can cost."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from tests.torch_device.models import Job

_ALIKE_FROM_STEP = 3


def start(make_job: Callable[[], Job]) -> Callable[[], object]:
    """The first steps learn the shapes of each op's results, and later ones hand out tensors of those shapes."""
    learnt: list[Callable[..., Any]] = []

    def maker(x: Any) -> Callable[[], Any]:
        if isinstance(x, tuple | list):
            makers = list(map(maker, x))
            return lambda: type(x)([make() for make in makers])
        if not isinstance(x, Tensor):
            return lambda: x
        form = x.shape, x.stride(), None, None, x.dtype
        return lambda: Tensor._make_wrapper_subclass(Idle, *form)

    def zeros(x: Any) -> Any:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).zero_() if isinstance(x, Idle) else x

    def learn(kind: type, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = op(*tree_map(zeros, args), **(kwargs or {}))
        make, is_in_place = maker(found), op._schema.is_mutable and isinstance(found, Tensor)
        learnt.append((lambda args: args[0]) if is_in_place else lambda args: make())
        return learnt[-1](args)

    class Idle(Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        __torch_dispatch__ = classmethod(learn)

    job = make_job()
    for owner in job.model.modules():
        for name, x in list(owner.named_parameters(recurse=False)):
            setattr(owner, name, torch.nn.Parameter(maker(x)()))
    data, optimizer = tree_map(lambda x: maker(x)(), job.data), job.optimizer(job.model.parameters(), foreach=True)

    def step() -> None:
        optimizer.zero_grad()
        job.loss(job.model, data, None).backward()
        optimizer.step()

    for _ in range(_ALIKE_FROM_STEP):
        learnt.clear()
        step()
    turns = cycle(learnt)
    Idle.__torch_dispatch__ = classmethod(lambda kind, op, types, args=(), kwargs=None: next(turns)(args))
    return step
