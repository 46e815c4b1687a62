"""MPI libraries other than the build's: installing one, building for it, and starting its jobs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import supplies
from .common import Command, Missing, Setup, cores


def build_beside(
    setup: Setup, name: str, target: str, options: list[str], start: Sequence[str] = ()
) -> Path:
    """MPI libraries are not binary compatible, so each needs a build folder of its own."""
    folder = setup.build.with_name(f"{setup.build.name}-{name}")
    options = [*options, "TUTTI_WITH_MPI=ON", "TUTTI_WITH_CUDA=OFF", "BUILD_TESTING=OFF"]
    # Otherwise like the main build, whose objects a compiler cache can then supply.
    kept = "CMAKE_(?:BUILD_TYPE|GENERATOR|CXX_FLAGS)|TUTTI_WERROR"
    options += re.findall(f"^(?:{kept}):.*", (setup.build / "CMakeCache.txt").read_text(), re.M)
    flags = ["--log-level=WARNING", *(f"-D{option}" for option in options)]
    is_configured = supplies.builds(*start, "cmake", "-B", folder, *flags)
    if not (is_configured and supplies.builds("cmake", "--build", folder, "-t", target)):
        raise RuntimeError(f"the build in {folder} failed")
    return folder


@dataclass
class Mpi:
    name: str
    packages: list[str]
    #: For any job, and also for one with more ranks than cores.
    variables: list[str]
    when_crowded: list[str] = field(default_factory=list)
    #: Intel publishes its headers and oneCCL only there.
    is_on_pypi: bool = False

    def prefix(self) -> Path:
        install = supplies.from_pypi if self.is_on_pypi else supplies.from_conda_forge
        if prefix := install(self.packages):
            return prefix
        tool = "pip" if self.is_on_pypi else "micromamba"
        raise Missing(f"{tool} could not install {' '.join(self.packages)}")

    def build(self, setup: Setup) -> Path:
        prefix = self.prefix()
        options = [f"MPI_C_COMPILER={prefix}/bin/mpicc"]
        if (prefix / "lib/libccl.so").exists():
            options += [f"TUTTI_ONECCL_PREFIX={prefix}"]
        folder = build_beside(setup, self.name, "bench_race", options, self.env(self.variables))
        return folder / "bench/bench_race"

    def mpirun(self, ranks: int) -> Command:
        variables = self.variables + (self.when_crowded if ranks > len(cores()) else [])
        return [*self.env(variables), self.prefix() / "bin/mpiexec", "-n", ranks]

    def env(self, variables: list[str]) -> list[str]:
        return ["env", *(variable.format(prefix=self.prefix()) for variable in variables)]


OPEN_MPI = Mpi(
    "openmpi5",
    ["openmpi=5.0.11", "ucc=1.8"],
    ["OMPI_MCA_osc=sm"],  # For the limit's shared memory; the component for UCX only complains.
    ["PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe", "OMPI_MCA_mpi_yield_when_idle=1"],
)
MPICH = Mpi("mpich5", ["mpich=5.0.2"], ["HYDRA_BINDING=core"])
INTEL_MPI = Mpi(
    "intel",
    ["impi-devel==2021.18.1", "oneccl-devel==2022.1.2"],
    [
        "I_MPI_ROOT={prefix}",
        "CCL_ROOT={prefix}",
        "LD_LIBRARY_PATH={prefix}/lib",
        "I_MPI_FABRICS=shm",
    ],
    ["I_MPI_WAIT_MODE=1", "I_MPI_THREAD_YIELD=2", "I_MPI_SPIN_COUNT=1"],
    is_on_pypi=True,
)
