"""The processor's name, generation and vector width. A virtual machine's model name hides them."""

import platform
import re
from pathlib import Path

#: Vendor, family, the first and last model, and the generation.
X86_GENERATIONS = [
    ("AuthenticAMD", 23, 0x00, 0x2F, "Zen"),
    ("AuthenticAMD", 23, 0x30, 0xAF, "Zen 2"),
    ("AuthenticAMD", 25, 0x00, 0x0F, "Zen 3"),
    ("AuthenticAMD", 25, 0x10, 0x1F, "Zen 4"),
    ("AuthenticAMD", 25, 0x20, 0x5F, "Zen 3"),
    ("AuthenticAMD", 25, 0x60, 0xAF, "Zen 4"),
    ("AuthenticAMD", 26, 0x00, 0x4F, "Zen 5"),
    ("AuthenticAMD", 26, 0x60, 0x7F, "Zen 5"),
    ("GenuineIntel", 6, 0x3F, 0x3F, "Haswell"),
    ("GenuineIntel", 6, 0x4F, 0x4F, "Broadwell"),
    ("GenuineIntel", 6, 0x55, 0x55, "Skylake or Cascade Lake"),
    ("GenuineIntel", 6, 0x6A, 0x6C, "Ice Lake"),
    ("GenuineIntel", 6, 0x8F, 0x8F, "Sapphire Rapids"),
    ("GenuineIntel", 6, 0xAD, 0xAE, "Granite Rapids"),
    ("GenuineIntel", 6, 0xCF, 0xCF, "Emerald Rapids"),
]
#: The widest first.
VECTORS = {
    "avx512f": "AVX-512",
    "avx2": "AVX2",
    "avx": "AVX",
    "sse2": "SSE2",
    "sve": "SVE",
    "asimd": "NEON",
}


def generation(fields: dict[str, str]) -> str:
    if "CPU part" in fields:
        return f"implementer {fields['CPU implementer']}, part {fields['CPU part']}"
    if "cpu family" not in fields:
        return "unknown generation"
    family, model = int(fields["cpu family"]), int(fields["model"])
    for vendor, known_family, first, last, name in X86_GENERATIONS:
        if (vendor, known_family) == (fields["vendor_id"], family) and first <= model <= last:
            return name
    return f"family {family}, model {model}"


def describe_processor(cores: int, cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    fields = dict(re.findall(r"^(.+?)[ \t]*: (.*)$", cpuinfo.read_text(), re.M))
    flags = fields.get("flags", fields.get("Features", "")).split()
    widest = [name for flag, name in VECTORS.items() if flag in flags][:1]
    name = " ".join(fields.get("model name", platform.machine()).split())
    details = ", ".join([generation(fields), *widest])
    return f"{cores} core{'' if cores == 1 else 's'} of {name} ({details})"
