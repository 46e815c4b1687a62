"""PyTorch's DDP on Tutti: torchrun --nproc-per-node 2 torch_ddp.py"""

import torch
import torch.distributed as dist

dist.init_process_group("tutti")  # The only line that differs from Gloo's.
torch.manual_seed(dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _step in range(100):
    x = torch.randn(32, 8)
    loss = torch.nn.functional.mse_loss(model(x), x.sum(dim=1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
if dist.get_rank() == 0:
    print(f"loss {loss.item():.4f} on {dist.get_world_size()} ranks of {dist.get_backend()}")
dist.destroy_process_group()
