"""The sections of bench/compare.py."""
