"""The twin of train_gpt2. It prints a JSON line for each step.

It starts from the same weights and takes the same batches, so the losses can be compared. Under
torchrun it uses DistributedDataParallel. This is eager PyTorch at its fastest: the tokens stay on
the device, attention and the optimizer are fused, and bf16 means autocast.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import support
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

Config = dict[str, Any]
BYTE_MODEL = {"n_layer": 4, "n_head": 4, "n_embd": 256, "vocab_size": 256, "n_positions": 1024}


class Projection(nn.Module):
    """A linear layer whose weight is stored as [in, out], as in the published files."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.t(), self.bias)


def layer_norm(config: Config) -> nn.Module:
    return nn.LayerNorm(config["n_embd"], config.get("layer_norm_epsilon", 1e-5))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config["n_embd"]
        inner = config.get("n_inner") or 4 * width
        self.heads = config["n_head"]
        self.ln_1, self.ln_2 = layer_norm(config), layer_norm(config)
        self.attn = nn.ModuleDict(
            {"c_attn": Projection(width, 3 * width), "c_proj": Projection(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": Projection(width, inner), "c_proj": Projection(inner, width)}
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.attn["c_attn"](self.ln_1(x)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attn["c_proj"](attended.transpose(1, 2).flatten(2))
        hidden = functional.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh")
        return x + self.mlp["c_proj"](hidden)


class Gpt2(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.wte = nn.Embedding(config["vocab_size"], config["n_embd"])
        self.wpe = nn.Embedding(config["n_positions"], config["n_embd"])
        self.h = nn.Sequential(*(Block(config) for _ in range(config["n_layer"])))
        self.ln_f = layer_norm(config)

    def forward(self, samples: Tensor) -> Tensor:
        """The loss."""
        inputs, targets = samples[:, :-1], samples[:, 1:]
        x = self.wte(inputs) + self.wpe.weight[: inputs.size(1)]
        logits = functional.linear(self.ln_f(self.h(x)), self.wte.weight)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def create(folder: Path) -> None:
    from safetensors.torch import save_file  # A machine that only trains need not have it.

    torch.manual_seed(0)
    module = Gpt2(BYTE_MODEL)
    for name, parameter in module.named_parameters():  # Ones and zeros would hide mistakes.
        nn.init.normal_(parameter, 1 if "ln_" in name and "weight" in name else 0, 0.02)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **BYTE_MODEL}))
    save_file(module.state_dict(), folder / "model.safetensors", {"format": "pt"})


def load(folder: Path) -> nn.Module:
    module = Gpt2(json.loads((folder / "config.json").read_text()))
    with (folder / "model.safetensors").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entries = {name.removeprefix("transformer."): entry for name, entry in header.items()}
        start = file.tell()
        for name, weight in module.state_dict().items():
            if entries[name]["dtype"] != "F32":
                sys.exit(f"{name} in {folder} is not float32. Give a model of float32 weights.")
            first, end = entries[name]["data_offsets"]
            file.seek(start + first)
            values = torch.frombuffer(bytearray(file.read(end - first)), dtype=torch.float32)
            weight.copy_(values.view(entries[name]["shape"]))
    return module


def read_tokens(path: Path) -> Tensor:
    if path.suffix == ".npy":
        import numpy as np  # A machine that reads no such file need not have it.

        return torch.from_numpy(np.load(path).astype(np.int64))
    dtype = torch.int16 if path.suffix == ".bin" else torch.uint8
    return torch.frombuffer(bytearray(path.read_bytes()), dtype=dtype).long() & 0xFFFF


def batches(args: argparse.Namespace) -> Iterator[Tensor]:
    """A sample ends with the token that the next starts with. A short last step is left out."""
    tokens = read_tokens(args.data).to(args.device)
    if len(tokens) <= args.seq_len * args.batch_size * support.world_size():
        sys.exit(f"{args.data} does not fill one step. Give more tokens or a smaller --batch-size.")
    samples = tokens.unfold(0, args.seq_len + 1, args.seq_len)
    for epoch in count():
        order = support.shuffled(len(samples), epoch, args.seed, drop_last=True).to(args.device)
        steps = order.split(args.batch_size)
        yield from (samples[step] for step in steps if len(step) == args.batch_size)


def train(args: argparse.Namespace) -> None:
    model = support.data_parallel(load(args.init).to(args.device))
    weights = list(model.parameters())
    groups = [
        {"params": [weight for weight in weights if weight.dim() > 1], "weight_decay": 0.1},
        {"params": [weight for weight in weights if weight.dim() == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, args.lr, betas=(0.9, 0.95), fused=True)
    ranks = support.world_size()
    for step, batch in enumerate(islice(batches(args), args.max_steps), start=1):
        start = time.perf_counter()
        with torch.autocast(args.device, torch.bfloat16, enabled=args.precision == "bf16"):
            loss = model(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach()
        if ranks > 1:
            dist.all_reduce(total)
        mean = total.item() / ranks  # Waits for the GPU.
        rate = args.batch_size * args.seq_len * ranks / (time.perf_counter() - start)
        support.report(step=step, loss=mean, tokens_per_s=rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--create", type=Path, help="only write a new byte model to this folder")
    parser.add_argument("--init", type=Path, help="has config.json and model.safetensors")
    parser.add_argument("--data", type=Path, help="ids as .npy or as .bin of 16 bits, or any text")
    parser.add_argument("--seq-len", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=4, help="for each rank")
    parser.add_argument("--max-steps", type=int, default=20)
    parser.add_argument("--lr", type=float, default=3e-4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    args = parser.parse_args()
    if args.create:
        return create(args.create)
    if not (args.init and args.data):
        parser.error("give --init and --data, or --create")
    support.require_device(args.device)
    if args.device == "cuda" and args.precision == "bf16":
        if torch.cuda.get_device_capability() < (8, 0):
            support.skip("this card has no bfloat16")
    try:
        with support.job():
            train(args)
    except torch.cuda.OutOfMemoryError:
        support.skip("the card has too little free memory for PyTorch")


if __name__ == "__main__":
    main()
