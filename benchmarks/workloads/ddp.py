"""The "Fault-tolerant training with torchrun" tutorial, on gloo. It trains until the file $WORK/stop exists."""

import os
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
rank, work = dist.get_rank(), os.environ["WORK"]
path = f"{work}/snapshot.pt"
model = torch.nn.Linear(8, 1)
optimizer, first = torch.optim.SGD(model.parameters(), 0.05), 0
if os.path.exists(path):
    snapshot = torch.load(path)
    model.load_state_dict(snapshot["model"])
    first = snapshot["step"]
ddp = DistributedDataParallel(model)
for step in range(first + 1, 1_000_000):
    x = torch.randn(32, 8)
    optimizer.zero_grad()
    ((ddp(x) - x.sum(1, keepdim=True)) ** 2).mean().backward()
    optimizer.step()
    print(f"STEP {step} rank {rank} of {dist.get_world_size()} pid {os.getpid()} x {float(x[0, 0]):.6f}\n", end="")
    time.sleep(0.05)
    if rank == 0 and step % 20 == 0:
        torch.save({"model": model.state_dict(), "step": step}, path + ".tmp")
        os.replace(path + ".tmp", path)
    dist.broadcast(is_over := torch.tensor(int(os.path.exists(f"{work}/stop"))), 0)
    if is_over:
        break
dist.destroy_process_group()
print("ALL DONE")
