"""An FNO with factorised weights, which opt_einsum contracts, on Darcy flow."""

import sys

import numpy as np
import torch
from common import log
from neuralop import H1Loss, LpLoss, Trainer
from neuralop.models import FNO
from torch.utils.data import DataLoader


class LoggingTrainer(Trainer):
    def train_one_batch(self, *args, **kwargs):
        loss = super().train_one_batch(*args, **kwargs)
        log(loss)
        return loss


def loader(part, count):
    x, y = (torch.from_numpy(data[f"{part}_{name}"][:count]).float().unsqueeze(1) for name in "xy")
    return DataLoader([{"x": a, "y": b} for a, b in zip(x, y, strict=True)], 8)


torch.manual_seed(0)
data, device = np.load(sys.argv[1]), "cuda" if torch.cuda.is_available() else "cpu"
model = FNO((8, 8), 1, 1, 8, n_layers=2, factorization="tucker", implementation="factorized", rank=0.5).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2)
errors = LoggingTrainer(model=model, n_epochs=2, device=device).train(
    loader("train", 64), {16: loader("test", 16)}, optimizer, schedule, False, H1Loss(d=2), {"l2": LpLoss(d=2)}
)
log(errors["16_l2"])
