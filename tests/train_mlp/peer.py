"""Repeats a run of train_mlp in PyTorch, checks that run's files, and writes weights for it."""

import csv
import json
import sys
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

folder = Path(sys.argv[1])
with safe_open(folder / "weights", "pt") as file:
    facts = {name: json.loads(file.metadata()[name]) for name in ["classes", "mean", "deviation"]}
rows = list(csv.reader((folder / "table.csv").read_text().splitlines()))[1:]
features = torch.tensor([[float(cell) for cell in row[:-1]] for row in rows])
labels = torch.tensor([facts["classes"].index(row[-1]) for row in rows])
mean, deviation = features.mean(0), features.std(0, correction=0)
torch.testing.assert_close(torch.tensor(facts["mean"]), mean)
torch.testing.assert_close(torch.tensor(facts["deviation"]), deviation)
features = (features - mean) / deviation

torch.manual_seed(3)
model = nn.Sequential(nn.Linear(3, 7), nn.ReLU(), nn.Linear(7, 5), nn.ReLU(), nn.Linear(5, 3))
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
sampler = torch.utils.data.DistributedSampler(range(len(rows)), num_replicas=1, rank=0, seed=3)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for batch in torch.tensor(list(sampler)).split(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features[batch]), labels[batch]).backward()
        optimizer.step()

weights, checkpoint = load_file(folder / "weights"), load_file(folder / "saved")
torch.testing.assert_close(weights, dict(model.state_dict()))
torch.testing.assert_close(
    checkpoint["optimizer/0.weight/exp_avg"], optimizer.state[model[0].weight]["exp_avg"]
)
model.load_state_dict(weights)

for name in ["float16", "bfloat16"]:
    narrowed = {key: value.to(getattr(torch, name)) for key, value in weights.items()}
    save_file(narrowed, folder / name)
