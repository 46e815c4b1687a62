"""train_mlp's default run in PyTorch on one GPU, for tools/gpu-check.sh. Prints JSON lines.

This is eager PyTorch at its fastest: the data stays on the GPU and the optimizer is fused.
"""

import argparse
import gzip
import json
import sys
import time
from pathlib import Path

import torch
from torch import nn

SKIPPED = 77


def read_idx(path: Path, header_bytes: int) -> torch.Tensor:
    payload = bytearray(gzip.decompress(path.read_bytes())[header_bytes:])
    values: torch.Tensor = torch.frombuffer(payload, dtype=torch.uint8)
    return values


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Fashion-MNIST's folder")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        print("this PyTorch cannot use a GPU")
        return SKIPPED

    images = read_idx(args.data / "train-images-idx3-ubyte.gz", 16).to(args.device)
    images = images.view(-1, 784) / 255
    labels = read_idx(args.data / "train-labels-idx1-ubyte.gz", 8).to(args.device).long()
    model = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    ).to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for epoch in range(args.epochs):
        start = time.perf_counter()
        for batch in torch.randperm(len(images)).to(args.device).split(64):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
        last_loss = loss.item()  # Waits for the GPU.
        rate = len(images) / (time.perf_counter() - start)
        print(json.dumps({"epoch": epoch, "last_loss": last_loss, "samples_per_s": rate}))
    return 0


if __name__ == "__main__":
    sys.exit(main())
