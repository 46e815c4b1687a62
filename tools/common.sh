# shellcheck shell=bash
# Sourced by the other scripts: enters the repository and sets up the compiler cache.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Outside the clone, so that a fresh clone starts warm.
export TUTTI_CACHE_DIR=${TUTTI_CACHE_DIR:-${XDG_CACHE_HOME:-${HOME:-/tmp}/.cache}/tutti}

# A compiler may need a gigabyte, so memory limits the jobs as well as cores do.
jobs=$(awk -v cores="$(nproc)" '/^MemTotal/ {
  fit = int($2 / 1000000); print (fit < 1 ? 1 : fit < cores ? fit : cores) }' /proc/meminfo)
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}

# CMake reads these only for a new build folder, so one that was made by hand keeps its choices.
choose_build_tools() {
  if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  if command -v ccache >/dev/null; then
    export CMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache
    # Hash paths relative to the clone, so that clones in different folders share their results.
    export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
  fi
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  choose_build_tools
  # CI has no GPU, so kernels for one architecture show all that compiling can.
  cmake --preset "$preset" --log-level=WARNING ${CI:+-DTUTTI_WERROR=ON -DTUTTI_CUDA_ARCHITECTURES=75}
  cmake --build --preset "$preset" ${1:+--target} "$@"
}
