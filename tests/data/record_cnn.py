"""Records cnn.safetensors: a tiny CNN, trained by PyTorch's DDP on two ranks.

    torchrun --nproc-per-node 2 tests/data/record_cnn.py

tests/nn/cnn_test.cpp repeats the run. Weights, buffers and gradients are those of rank 0.
"""

from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn

RANKS, STEPS, BATCH_SIZE, CLASSES = 2, 4, 3, 5


def main() -> None:
    dist.init_process_group("gloo")
    assert dist.get_world_size() == RANKS
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, (2, 3), stride=(1, 2), padding=(1, 2)),
        nn.MaxPool2d(3, stride=1, padding=1),
        nn.AvgPool2d((3, 2), stride=2, padding=(1, 0)),
        nn.Flatten(),
        nn.Linear(36, CLASSES),
    )
    images = torch.randn(RANKS, STEPS, BATCH_SIZE, 2, 9, 10)
    labels = torch.randint(CLASSES, (RANKS, STEPS, BATCH_SIZE))
    record = {"images": images, "labels": labels}
    record |= {f"init/{name}": value.clone() for name, value in module.state_dict().items()}

    model = nn.parallel.DistributedDataParallel(module)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    rank = dist.get_rank()
    for step in range(STEPS):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[rank, step]), labels[rank, step]).backward()
        if step == 0:
            record |= {f"grad/{name}": p.grad.clone() for name, p in module.named_parameters()}
        optimizer.step()

    record |= {f"final/{name}": value for name, value in module.state_dict().items()}
    record["evaluated"] = module.eval()(images[0, 0]).detach()
    if rank == 0:
        save_file(record, Path(__file__).with_name("cnn.safetensors"), {"torch": torch.__version__})
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
