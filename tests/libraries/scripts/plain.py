"""`.cuda()`, mixed precision, pinned batches from workers, and a checkpoint."""

import torch
from common import classified_points, classifier, log
from torch.nn import functional
from torch.utils.data import DataLoader

use_cuda = torch.cuda.is_available()
device_type = "cuda" if use_cuda else "cpu"


def train(checkpoint=None):
    model = classifier()
    if use_cuda:
        model.cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    # The first steps overflow, and are skipped.
    scaler = torch.amp.GradScaler(device_type, init_scale=2.0**21, backoff_factor=2.0**-6, growth_interval=5)
    parts = {"model": model, "optimizer": optimizer, "scaler": scaler}
    if checkpoint:
        for name, state in torch.load(checkpoint, map_location=device_type).items():
            parts[name].load_state_dict(state)
    for x, y in DataLoader(classified_points(256), 32, shuffle=True, num_workers=1, pin_memory=use_cuda):
        if use_cuda:
            x, y = x.cuda(non_blocking=True), y.cuda(non_blocking=True)
        optimizer.zero_grad()
        with torch.autocast(device_type, dtype=torch.float16):
            logits = model(x)
            loss = functional.cross_entropy(logits, y)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        log(loss, dtype=str(logits.dtype))
    torch.save({name: part.state_dict() for name, part in parts.items()}, "checkpoint.pt")
    print("scale", scaler.get_scale())


if __name__ == "__main__":
    torch.manual_seed(0)
    train()
    train("checkpoint.pt")
