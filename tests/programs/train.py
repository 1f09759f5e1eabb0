"""Trains for one pass, over Gloo under torchrun. Prints the CPUs of itself and of each data loader."""

import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


def own_cpus() -> str:
    return ",".join(map(str, sorted(os.sched_getaffinity(0))))


class Samples(Dataset[tuple[torch.Tensor, str]]):
    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: int) -> tuple[torch.Tensor, str]:
        return torch.full((8,), float(index)), own_cpus()


def main() -> None:
    model = torch.nn.Linear(8, 1)
    loaders = set()
    for samples, cpus in DataLoader(Samples(), num_workers=2):
        model(samples).sum().backward()
        loaders.update(cpus)
    peers = torch.ones(1)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        dist.init_process_group("gloo")
        dist.all_reduce(peers)
        dist.destroy_process_group()
    os.write(1, f"cpus={own_cpus()} loaders={'/'.join(sorted(loaders))} peers={int(peers)}\n".encode())


main()
