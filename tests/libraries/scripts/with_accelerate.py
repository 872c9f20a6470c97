import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from common import classified_points, classifier, log
from torch.nn import functional
from torch.utils.data import DataLoader


def train(resumes):
    accelerator = Accelerator(mixed_precision="bf16")
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    loader = DataLoader(classified_points(256), 32, shuffle=True)
    model, optimizer, loader, schedule = accelerator.prepare(model, optimizer, loader, schedule)
    if resumes:
        accelerator.load_state("state")
    for x, y in loader:
        loss = functional.cross_entropy(model(x), y)
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        log(loss)
    accelerator.save_state("state")


set_seed(0)
train(resumes=False)
train(resumes=True)
