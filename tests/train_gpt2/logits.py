"""logits.py FOLDER FILE: writes some ids, and the logits that transformers gives for them."""

import sys

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

model, faults = AutoModelForCausalLM.from_pretrained(sys.argv[1], output_loading_info=True)
if faults["missing_keys"] or faults["mismatched_keys"] or model.dtype != torch.float32:
    sys.exit(f"transformers loads another model: {model.dtype}, {faults}")
torch.manual_seed(0)
ids = torch.randint(model.config.vocab_size, (2, min(model.config.n_positions, 100)))
with torch.no_grad():
    save_file({"ids": ids, "logits": model.eval()(ids).logits}, sys.argv[2])
