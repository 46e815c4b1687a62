"""Writes tests/data/gpt2: a tiny GPT-2 of transformers, some ids, and a run of PyTorch on them.

The run is that of two ranks with --seq-len 8 --batch-size 2 --accumulate 2 --lr 0.01 --seed 5.
Its 27 samples fill three steps, so each epoch leaves out some.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch.nn.functional import cross_entropy
from torch.utils.data import DistributedSampler
from transformers import GPT2Config, GPT2LMHeadModel

FOLDER = Path(__file__).parent.parent / "data" / "gpt2"
RANKS, LENGTH, PER_RANK, STEPS = 2, 8, 4, 8

torch.manual_seed(0)
config = GPT2Config(
    vocab_size=37,
    n_positions=12,
    n_embd=12,
    n_layer=2,
    n_head=3,
    n_inner=20,
    bos_token_id=0,
    eos_token_id=0,
    layer_norm_epsilon=1e-3,
)
model = GPT2LMHeadModel(config).eval()
for name, parameter in model.named_parameters():  # Ones and zeros would hide mistakes.
    torch.nn.init.normal_(parameter, 1 if "ln_" in name and "weight" in name else 0, 0.3)
model.save_pretrained(FOLDER)
(FOLDER / "generation_config.json").unlink()

ids = torch.randint(config.vocab_size, (27 * LENGTH + 3,))
np.save(FOLDER / "ids.npy", ids.numpy().astype("u2"))
windows = ids.unfold(0, LENGTH + 1, LENGTH)


def loss_of(batch: torch.Tensor) -> torch.Tensor:
    return cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())


def steps_of(epoch: int) -> list[torch.Tensor]:
    """The samples of all ranks, for each whole step."""
    shares = []
    for rank in range(RANKS):
        sampler = DistributedSampler(windows, RANKS, rank, seed=5, drop_last=True)
        sampler.set_epoch(epoch)
        shares.append(list(sampler))
    steps = torch.tensor(shares).split(PER_RANK, 1)
    return [step.flatten() for step in steps if step.size(1) == PER_RANK]


record = {"ids": windows[:2].clone(), "logits": model(windows[:2]).logits.detach()}
groups = [
    {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
    {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0},
]
optimizer = torch.optim.AdamW(groups, 0.01, betas=(0.9, 0.95))
losses = []
for samples in [step for epoch in range(STEPS) for step in steps_of(epoch)][:STEPS]:
    optimizer.zero_grad()
    loss = loss_of(windows[samples])
    loss.backward()
    print("norm", torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item())
    optimizer.step()
    losses.append(loss.detach())
record |= {"losses": torch.stack(losses), "validation_loss": loss_of(windows).detach()}
record |= {f"final/{name}": value for name, value in model.transformer.state_dict().items()}
save_file(record, FOLDER / "run.safetensors")
