"""Trains a small model for a fixed number of steps, with data loaders, and over Gloo under torchrun."""

import argparse
import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    model: torch.nn.Module = torch.nn.Sequential(
        *(torch.nn.Linear(512, 512) for _ in range(4))
    )
    if "TORCHELASTIC_RUN_ID" in os.environ:
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    samples = TensorDataset(torch.randn(options.steps, 1))
    for step, (scale,) in enumerate(DataLoader(samples, num_workers=options.workers)):
        model(scale * torch.ones(512, 512)).sum().backward()
        if step == 2:
            os.write(1, b"started\n")


main()
