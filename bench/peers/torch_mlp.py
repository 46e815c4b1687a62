"""The twin of train_mlp on Fashion-MNIST. It prints a JSON line for each epoch.

Under torchrun it uses DistributedDataParallel. This is eager PyTorch at its fastest: batches are
cut from one tensor on the device, with no DataLoader, and the optimizer is the fused one.
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path

import support
import torch
from torch import nn

PIXELS, CLASSES = 784, 10


def make_model(hidden: str) -> nn.Module:
    widths = [PIXELS, *map(int, hidden.split(","))]
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(widths[-1], CLASSES))


def train(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    images, labels = support.read_fashion_mnist(args.data, "train", args.device)
    test_images, test_labels = support.read_fashion_mnist(args.data, "t10k", args.device)
    images, test_images = images.flatten(1), test_images.flatten(1)
    if not args.keep_bytes:
        images = support.as_floats(images)
    module = make_model(args.hidden).to(args.device)
    model = support.data_parallel(module)
    optimizer = torch.optim.AdamW(model.parameters(), args.lr, fused=True)
    for epoch in range(args.epochs):
        start = time.perf_counter()
        for batch in support.shuffled(len(images), epoch).to(args.device).split(args.batch_size):
            optimizer.zero_grad()
            logits = model(support.as_floats(images[batch]))
            loss = nn.functional.cross_entropy(logits, labels[batch])
            loss.backward()
            optimizer.step()
        last_loss = loss.item()  # Waits for the GPU.
        rate = len(images) / (time.perf_counter() - start)
        if support.rank() == 0:
            with torch.no_grad():
                guesses = module(support.as_floats(test_images)).argmax(1)
            right = (guesses == test_labels).float().mean().item()
            support.report(
                epoch=epoch, last_loss=last_loss, samples_per_s=rate, test_accuracy=right
            )
        support.barrier()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Fashion-MNIST's folder")
    parser.add_argument("--hidden", default="256,128")
    parser.add_argument("--batch-size", type=int, default=64, help="for each rank")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backend", default="gloo")
    parser.add_argument(
        "--keep-bytes", action="store_true", help="convert each batch to floats, to save memory"
    )
    args = parser.parse_args()
    support.require_device(args.device)
    with support.job(args.backend):
        train(args)


if __name__ == "__main__":
    main()
