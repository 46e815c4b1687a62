"""The twin of examples/cnn, with DistributedDataParallel on Gloo. Start it with torchrun.

Batches are cut from one tensor, with no DataLoader, and the optimizer is the fused one.
"""

import argparse
import time
from pathlib import Path

import support
import torch
from torch import nn

BATCH_SIZE = 64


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


def train(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    images, labels = support.read_fashion_mnist(args.data, "train")
    test_images, test_labels = support.read_fashion_mnist(args.data, "t10k")
    images, test_images = support.as_floats(images), support.as_floats(test_images)
    module = make_model()
    if args.channels_last:
        module.to(memory_format=torch.channels_last)
    model = support.data_parallel(module)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for epoch in range(args.epochs):
        start = time.perf_counter()
        for batch in support.shuffled(len(images), epoch).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        rate = len(images) / (time.perf_counter() - start)
        if support.rank() == 0:
            tested = accuracy(module, test_images, test_labels)
            print(f"epoch {epoch + 1}: {rate:.0f} samples/s, test accuracy {tested:g}", flush=True)
        support.barrier()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("epochs", type=int)
    parser.add_argument("--channels-last", action="store_true")
    args = parser.parse_args()
    with support.job():
        train(args)


if __name__ == "__main__":
    main()
