"""sum.py [ROUNDS]: adds up 4 MiB over two ranks with Gloo, and prints the time of a round."""

import datetime
import os
import sys
import time

import torch
import torch.distributed as group

rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 1
patience = datetime.timedelta(seconds=120)
if "TORCHELASTIC_RUN_ID" in os.environ:
    group.init_process_group("gloo", timeout=patience)
else:
    rank = int(os.environ.get("PMIX_RANK") or os.environ["SLURM_PROCID"])
    group.init_process_group("gloo", "tcp://10.77.0.2:29500", patience, 2, rank)
group.barrier()
start = time.monotonic()
for _ in range(rounds):
    values = torch.ones(1 << 20)
    group.all_reduce(values)
if values[-1] == 2:
    os.write(1, f"summed in {(time.monotonic() - start) / rounds:.4f} s\n".encode())
group.destroy_process_group()
