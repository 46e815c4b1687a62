"""Tutti as a backend of torch.distributed."""
