"""The CTC loss, beside torch's own at home."""

import pytest
import torch
from torch.nn.functional import ctc_loss

import gradwire

# The third sample has too few steps for its repeated labels.
PADDED = torch.tensor([[1, 3, 3, 4], [4, 1, -100, -100], [3, 3, 1, 77], [9, 9, 9, 9]])
INPUT_LENGTHS, TARGET_LENGTHS = (9, 6, 3, 5), (4, 2, 3, 0)
JOINED = torch.cat([row[:length] for row, length in zip(PADDED, TARGET_LENGTHS, strict=True)])
LENGTH_FORMS = {
    "tuples": lambda lengths, device: lengths,
    "local tensors": lambda lengths, device: torch.tensor(lengths, dtype=torch.int32),
    "tensors beside the scores": lambda lengths, device: torch.tensor(lengths, device=device),
}


def with_gradient(log_probs, *arguments, **options):
    loss = ctc_loss(log_probs.requires_grad_(), *arguments, **options)
    return loss.detach(), torch.autograd.grad(loss, log_probs, torch.full_like(loss, 0.5))


@pytest.mark.parametrize("form", LENGTH_FORMS)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses_and_gradients_are_those_at_home(alike, form, reduction):
    def losses(log_probs, padded):
        lengths = [LENGTH_FORMS[form](each, log_probs.device) for each in (INPUT_LENGTHS, TARGET_LENGTHS)]
        return [
            with_gradient(log_probs, targets, *lengths, blank=blank, reduction=reduction, zero_infinity=zeroes)
            for targets in (padded, JOINED.int())
            for blank, zeroes in ((0, False), (2, True))
        ]

    alike(losses, torch.randn(4, 9, 5).log_softmax(2).transpose(0, 1), PADDED, equal_nan=True)


def test_one_sample_without_a_batch(alike):
    def losses(x, target):
        lengths = [((7,), (4,)), (torch.tensor(7), torch.tensor(4, device=x.device))]
        return [with_gradient(x, target, *each, reduction="none") for each in lengths]

    alike(losses, torch.randn(9, 5).log_softmax(1), PADDED[0])


def test_long_samples_and_a_transform(alike):
    def gradient(scores, targets, *lengths):
        return torch.func.grad_and_value(lambda x: ctc_loss(x.log_softmax(2), targets, *lengths))(scores)

    lengths = torch.randint(100, 201, (8,)), torch.randint(41, (8,))
    alike(gradient, torch.randn(200, 8, 12).double(), torch.randint(1, 12, (8, 40)), *lengths)


def test_a_class_that_cannot_occur_has_no_gradient(remote):
    """torch gives NaN there."""
    log_probs = torch.randn(9, 4, 5).log_softmax(2)
    log_probs[1, :, 2:4] = -torch.inf
    arguments = PADDED, INPUT_LENGTHS, TARGET_LENGTHS
    found = remote.get(with_gradient(remote.put(log_probs), *arguments, zero_infinity=True))
    loss, (gradient,) = with_gradient(log_probs, *arguments, zero_infinity=True)
    torch.testing.assert_close(found, (loss, (gradient.nan_to_num(),)))


def test_a_captured_step_follows_its_lengths(remote):
    scores = torch.randn(9, 4, 5)
    weights = remote.put(torch.nn.Parameter(scores.clone()))

    def step(x, targets, *lengths):
        return torch.autograd.grad(ctc_loss(x.log_softmax(2), targets, *lengths), x)[0]

    captured = remote.capture(lambda *arguments: step(weights, *arguments))
    for _ in range(6):
        batch = torch.randint(1, 5, (4, 3)), torch.randint(6, 10, (4,)), torch.randint(4, (4,))
        torch.testing.assert_close(captured(*remote.put(batch)).cpu(), step(scores.requires_grad_(), *batch))


@pytest.mark.parametrize(
    ("targets", "input_lengths", "target_lengths", "words"),
    [
        (PADDED, (10, 6, 3, 5), TARGET_LENGTHS, "input length is 10"),
        (PADDED, (9, -1, 3, 5), TARGET_LENGTHS, "input length is -1"),
        (PADDED, INPUT_LENGTHS, (2**62, 2, 3, 0), "target length is"),
        (PADDED, INPUT_LENGTHS, (4, 3, 3, 0), "index holds -100"),
        (PADDED, INPUT_LENGTHS, (4, 2, 4, 0), "index holds 77"),
        (JOINED, INPUT_LENGTHS, (4, 2, 4, 0), "add up to 10"),
        (PADDED[:3], INPUT_LENGTHS, TARGET_LENGTHS, "4 rows"),
        (PADDED, torch.ones(4), torch.ones(4), "expected integers"),
    ],
)
def test_bad_lengths_and_labels_are_errors(remote, targets, input_lengths, target_lengths, words):
    with pytest.raises((gradwire.InvalidArgument, RuntimeError), match=words):
        ctc_loss(torch.zeros(9, 4, 5, device=remote.device), targets, input_lengths, target_lengths).item()


def test_a_second_derivative_is_refused_as_at_home(remote):
    x = torch.randn(9, 4, 5, device=remote.device, requires_grad=True)
    (gradient,) = torch.autograd.grad(ctc_loss(x, PADDED, INPUT_LENGTHS, TARGET_LENGTHS), x, create_graph=True)
    with pytest.raises(RuntimeError, match="_ctc_loss_backward"):
        gradient.sum().backward()
