"""train_gpt2's run in PyTorch on one GPU, for tools/gpu-check.sh. Prints JSON lines.

It starts from a model that train_gpt2 has written, and takes the same batches, so the losses can
be compared. This is eager PyTorch at its fastest: the tokens stay on the GPU, attention and the
optimizer are fused, and bf16 means autocast. It needs no package but PyTorch.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

SKIPPED = 77


def read_weights(path: Path, device: str) -> dict[str, Tensor]:
    """Reads a safetensors file of float32 tensors."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        values = torch.frombuffer(bytearray(file.read()), dtype=torch.float32)
    header.pop("__metadata__", None)
    weights = {}
    for name, entry in header.items():
        first, end = (offset // values.element_size() for offset in entry["data_offsets"])
        weight = values[first:end].view(entry["shape"]).to(device, copy=True)
        weights[name.removeprefix("transformer.")] = weight.requires_grad_()
    return weights


def read_batches(args: argparse.Namespace) -> tuple[Tensor, ...]:
    """The first epoch. Each sample ends with the token that the next one in the file starts with."""
    ids = torch.frombuffer(bytearray(args.data.read_bytes()), dtype=torch.int16).long() & 0xFFFF
    count = (len(ids) - 1) // args.seq_len
    if count < args.max_steps * args.batch_size:
        sys.exit(f"{args.data} has only {count} samples. Give more tokens or fewer --max-steps.")
    starts = torch.randperm(count, generator=torch.Generator().manual_seed(0)) * args.seq_len
    samples = ids[starts[:, None] + torch.arange(args.seq_len + 1)].to(args.device)
    batches: tuple[Tensor, ...] = samples.split(args.batch_size)
    return batches[: args.max_steps]


def compute_loss(weights: dict[str, Tensor], layers: int, heads: int, batch: Tensor) -> Tensor:
    def norm(name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def dense(name: str, x: Tensor) -> Tensor:
        return torch.addmm(weights[f"{name}.bias"], x, weights[f"{name}.weight"])

    samples, length = batch.size(0), batch.size(1) - 1
    embedded = F.embedding(batch[:, :length], weights["wte.weight"])
    x = (embedded + weights["wpe.weight"][:length]).view(samples * length, -1)
    for layer in range(layers):
        block = f"h.{layer}"
        parts = dense(f"{block}.attn.c_attn", norm(f"{block}.ln_1", x)).chunk(3, dim=1)
        query, key, value = (p.view(samples, length, heads, -1).transpose(1, 2) for p in parts)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + dense(f"{block}.attn.c_proj", attended.transpose(1, 2).reshape_as(x))
        hidden = dense(f"{block}.mlp.c_fc", norm(f"{block}.ln_2", x))
        x = x + dense(f"{block}.mlp.c_proj", F.gelu(hidden, approximate="tanh"))
    logits = norm("ln_f", x) @ weights["wte.weight"].T
    return F.cross_entropy(logits, batch[:, 1:].reshape(-1))


def train(args: argparse.Namespace) -> None:
    config = json.loads((args.init / "config.json").read_text())
    weights = read_weights(args.init / "model.safetensors", args.device)
    matrices = [weight for weight in weights.values() if weight.dim() > 1]
    vectors = [weight for weight in weights.values() if weight.dim() == 1]
    optimizer = torch.optim.AdamW(matrices, 3e-4, (0.9, 0.95), weight_decay=0.1, fused=True)
    optimizer.add_param_group({"params": vectors, "weight_decay": 0.0})
    for step, batch in enumerate(read_batches(args), start=1):
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(args.device, torch.bfloat16, enabled=args.precision == "bf16"):
            loss = compute_loss(weights, config["n_layer"], config["n_head"], batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimizer.step()
        last_loss = loss.item()  # Waits for the GPU.
        rate = args.batch_size * args.seq_len / (time.perf_counter() - start)
        print(json.dumps({"step": step, "loss": last_loss, "tokens_per_s": rate}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--init", type=Path, required=True, help="an --output of train_gpt2")
    parser.add_argument("--data", type=Path, required=True, help="token ids of 16 bits")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--seq-len", type=int, default=1024)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--max-steps", type=int, default=12)
    args = parser.parse_args()
    if args.device == "cuda":
        if not torch.cuda.is_available():
            print("this PyTorch cannot use a GPU")
            return SKIPPED
        if args.precision == "bf16" and torch.cuda.get_device_capability() < (8, 0):
            print("this card has no bfloat16")
            return SKIPPED
    try:
        train(args)
    except torch.cuda.OutOfMemoryError:
        print("the card has too little free memory for PyTorch")
        return SKIPPED
    return 0


if __name__ == "__main__":
    sys.exit(main())
