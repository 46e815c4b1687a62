"""The twin of examples/cnn, with DistributedDataParallel on Gloo. Start it with torchrun.

Batches are cut from one tensor, with no DataLoader, and the optimizer is the fused one.
"""

import argparse
import gzip
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

BATCH_SIZE = 64


def read(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    def elements(name: str, header_size: int) -> torch.Tensor:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header_size)

    images = elements("images-idx3", 16).view(-1, 1, 28, 28) / 255
    return images, elements("labels-idx1", 8).long()


def make_model() -> nn.Module:
    layers = []
    for channels, filters in ((1, 32), (32, 64)):
        convolution = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(filters), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 7 * 7, 10))


def accuracy(module: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    module.eval()
    with torch.no_grad():
        guesses = torch.cat([module(batch).argmax(1) for batch in images.split(BATCH_SIZE)])
    module.train()
    return float((guesses == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("epochs", type=int)
    parser.add_argument("--channels-last", action="store_true")
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo")
    (images, labels), test = read(args.data, "train"), read(args.data, "t10k")
    module = make_model()
    if args.channels_last:
        module.to(memory_format=torch.channels_last)
    model = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    sampler = torch.utils.data.DistributedSampler(range(len(images)))

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        start = time.perf_counter()
        for batch in torch.tensor(list(sampler)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        rate = len(images) / (time.perf_counter() - start)
        if dist.get_rank() == 0:
            tested = accuracy(module, *test)
            print(f"epoch {epoch + 1}: {rate:.0f} samples/s, test accuracy {tested:g}", flush=True)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
