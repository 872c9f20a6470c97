"""Training scripts whose steps vary in all the usual ways. Each runs plainly, captured, or on the CPU."""

import torch
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler
from torch.utils.checkpoint import checkpoint

from tests.torch_device import dense_models, models

STEPS = 24


def _batches(rows=lambda step: 8, features=(16,)):
    draws = torch.Generator().manual_seed(1)
    for step in range(STEPS):
        yield torch.randn(rows(step), *features, generator=draws), torch.randint(10, (rows(step),), generator=draws)


def _stepping(model, optimizer, after_backward=lambda: None, after_step=lambda: None):
    def step(x, y):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x), y)
        loss.backward()
        after_backward()
        optimizer.step()
        after_step()
        return loss

    return step


def _trained(put, model, step, batches):
    return [step(*put(batch)).item() for batch in batches], model.state_dict()


def dropout(put, capture):
    model = put(dense_models.perceptron(16, dropout=0.2))
    return _trained(put, model, capture(_stepping(model, torch.optim.AdamW(model.parameters()))), _batches())


def scheduler_within(put, capture):
    model = put(dense_models.perceptron(16))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    schedule = lr_scheduler.StepLR(optimizer, 7, 0.3)
    return _trained(put, model, capture(_stepping(model, optimizer, after_step=lambda: schedule.step())), _batches())


def nested_schedulers(put, capture):
    model = put(dense_models.perceptron(16))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, nesterov=True, weight_decay=0.01)
    parts = [lr_scheduler.LinearLR(optimizer, 0.1), lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 5)]
    schedule = lr_scheduler.SequentialLR(optimizer, parts, [5])
    return _trained(put, model, capture(_stepping(model, optimizer, after_step=lambda: schedule.step())), _batches())


def scheduler_outside(put, capture):
    model = put(dense_models.perceptron(16))
    optimizer = torch.optim.NAdam(model.parameters(), foreach=False)
    schedule, step = lr_scheduler.OneCycleLR(optimizer, 0.01, STEPS + 1), capture(_stepping(model, optimizer))
    return _trained(put, model, lambda *batch: (step(*batch), schedule.step())[0], _batches())


def clipping(put, capture):
    model = put(dense_models.perceptron(16))
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)
    step = _stepping(model, optimizer, lambda: nn.utils.clip_grad_norm_(model.parameters(), 0.5))
    return _trained(put, model, capture(step), _batches())


def accumulated_gradients(put, capture):
    model, losses = put(dense_models.perceptron(16, dropout=0.1)), []
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)

    @capture
    def accumulate(x, y, is_last):
        loss = functional.cross_entropy(model(x), y)
        (loss / 3).backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad(set_to_none=len(optimizer.state) % 2 == 0)
        return loss

    for number, batch in enumerate([*_batches(), *_batches()]):
        losses.append(accumulate(*put(batch), number % 3 == 2).item())
    return losses, model.state_dict()


def changing_shapes(put, capture):
    model = put(dense_models.perceptron(16, dropout=0.1))
    step = capture(_stepping(model, torch.optim.RMSprop(model.parameters())))
    return _trained(put, model, step, _batches(lambda step: (8, 5, 8, 3 + step)[step % 4]))


def evaluation_between_epochs(put, capture):
    model, losses = put(dense_models.convolutional_net(4)), []
    step = capture(_stepping(model, torch.optim.SGD(model.parameters(), 0.05, momentum=0.5)))
    score = capture(lambda x, y: functional.cross_entropy(model(x), y).detach())
    for number, batch in enumerate(_batches(features=(3, 8, 8))):
        # Now and then it also trains in evaluation mode, as fine-tuning with frozen statistics does.
        model.train(number % 8 < 5)
        losses.append(step(*put(batch)).item())
        with torch.inference_mode(number % 2 == 0):
            losses.append(score(*put(batch)).item())
    return losses, model.state_dict()


def slices_of_a_dataset(put, capture):
    model, x, y = put((dense_models.perceptron(16), torch.randn(STEPS * 4, 16), torch.randint(10, (STEPS * 4,))))
    step = capture(_stepping(model, torch.optim.Adagrad(model.parameters())))
    return [step(x[at : at + 4], y[at : at + 4]).item() for at in range(0, len(x), 4)], model.state_dict()


def attention_with_checkpointing(put, capture):
    model = put(dense_models.Transformer(10, 6, 8, heads=2, layers=1, dropout=0.1))
    optimizer, average = torch.optim.AdamW(model.parameters()), [x.detach().clone() for x in model.parameters()]

    @capture
    def step(tokens):
        loss = checkpoint(model.loss, tokens, use_reentrant=False)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(average, list(model.parameters()), 0.1)
        return loss

    return [step(put(torch.randint(10, (2, 7)))).item() for _ in range(STEPS)], average


def two_optimizers(put, capture):
    maker, judge = put((nn.Linear(4, 16), nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 1))))
    for_maker, for_judge = (torch.optim.Adam(each.parameters(), 0.01) for each in (maker, judge))

    @capture
    def step(real, labels):
        made = maker(torch.randn(len(real), 4, device=real.device))
        for_judge.zero_grad()
        (functional.softplus(-judge(real)) + functional.softplus(judge(made.detach()))).mean().backward()
        for_judge.step()
        for_maker.zero_grad()
        loss = functional.softplus(-judge(torch.tanh(maker(made[:, :4].detach())))).mean()
        loss.backward()
        for_maker.step()
        return loss + made.detach().mean()

    return _trained(put, maker, step, _batches())


def _job(job, put, capture):
    step = job.start(put, capture)
    return [step() for _ in range(STEPS // 2)], job.model.state_dict()


def sparse_graph(put, capture):
    return _job(models.graph_network_on_random_edges(200, 600, features=8), put, capture)


def spectral_loss(put, capture):
    return _job(models.denoiser(), put, capture)


def sparse_gradients(put, capture):
    model = put(nn.Sequential(nn.Embedding(10, 10, sparse=True)))
    step = capture(_stepping(model, torch.optim.SGD(model.parameters(), 0.5)))
    return _trained(put, model, step, [(y.flip(0), y) for _, y in _batches()])


WITHOUT_DRAWS = [
    scheduler_within,
    nested_schedulers,
    scheduler_outside,
    clipping,
    evaluation_between_epochs,
    slices_of_a_dataset,
    sparse_gradients,
]
SCRIPTS = [
    *WITHOUT_DRAWS,
    dropout,
    accumulated_gradients,
    changing_shapes,
    attention_with_checkpointing,
    two_optimizers,
    sparse_graph,
    spectral_loss,
]


def run(script, remote=None, capture=lambda function: function):
    """Its losses and its final state."""
    torch.manual_seed(0)
    if remote is None:
        return script(lambda tree: tree, capture)
    return remote.get(script(remote.put, capture))
