#!/usr/bin/env bash
# Packs the build folder $1 with tools/gpu-check.sh, and runs the pack on the simulator.
set -euo pipefail

check=$(cd "$(dirname "$0")/../.." && pwd)/tools/gpu-check.sh
build=$(realpath "$1")
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  echo "pack_test: $1" >&2
  exit 1
}

# expect STATUS PATTERN COMMAND...
expect() {
  local status=0 output
  output=$("${@:3}" 2>&1) || status=$?
  if ((status != $1)) || [[ ! $output =~ $2 ]]; then
    fail "expected status $1 and '$2' of '${*:3}', but got status $status and: $output"
  fi
}

mkdir taken
touch taken/file
expect 2 'holds other files' "$check" --prebuilt "$build" --pack taken
expect 0 'Packed' "$check" --prebuilt "$build" --pack made
expect 0 'Packed' "$check" --prebuilt "$build" --pack made # Over an earlier pack.
mv made 'the pack'
(($(du -sb 'the pack' | cut -f1) <= 60 << 20)) || fail 'the pack is larger than 60 MiB'

run=(env -i PATH="$PATH" TMPDIR="$work" TUTTI_SIMULATOR_GPUS=1)
pack=('the pack/gpu-check.sh' --simulator --logs logs)

# The loader writes a file for each process, with the libraries that it starts.
mkdir loads
expect 0 'float32 +skipped [^;]* tokens/s; false cannot import PyTorch' \
  "${run[@]}" TUTTI_PYTHON=false LD_DEBUG=libs LD_DEBUG_OUTPUT="$work/loads/process" \
  "${pack[@]}" --only float32
# A process starts as the launcher's shell. What it loads as a program follows the pack's loader.
loaded=$(awk 'FNR == 1 { own = 0 } /calling init: .*\/loaders\// { own = 1 }
  own && sub(/.*calling init: /, "")' loads/*)
[[ $loaded == *libcuda* ]] || fail "no program ran on the pack's loader"
! grep -v "^$work/gpu-check-scratch" <<<"$loaded" || fail 'those libraries are from outside the pack'

# With cuBLAS and NCCL only where PyTorch's wheels put them.
mkdir programs
tar -C programs -xzf 'the pack/programs.tar.gz'
simulator=$work/programs/tests/gpu/simulator
mkdir -p site/nvidia/{cu13,nccl}/lib
ln -s "$simulator/libgpu_simulator.so" "site/nvidia/cu13/lib/$(basename "$simulator"/libcublas.so.*)"
ln -s "$simulator/libgpu_simulator.so" site/nvidia/nccl/lib/libnccl.so.2
rm "$simulator"/lib{cublas,nccl}.so.*
if command -v python3 >/dev/null; then
  expect 0 'one card +simulated.*spinning kernel +simulated' "${run[@]}" PYTHONPATH="$work/site" \
    "${pack[@]}" --prebuilt programs --only 'train_mlp, two|spinning'
fi

# As on a machine whose glibc is newer than the pack's.
echo 'glibc 2.1' >programs/lib/glibc/version
rm programs/lib/glibc/loader
expect 0 'backends built' "${run[@]}" programs/tutti-bench doctor
