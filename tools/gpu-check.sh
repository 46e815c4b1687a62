#!/usr/bin/env bash
# Checks Tutti on this machine's GPUs in under 8 minutes, the build aside, and prints one table.
#
#   tools/gpu-check.sh [--prebuilt DIR] [--data DIR] [--logs DIR] [--simulator]
#
#   --prebuilt DIR   takes the programs from a build folder, which may come from another machine
#   --data DIR       Fashion-MNIST, for the comparison with the PyTorch of $TUTTI_PYTHON or python3
#   --logs DIR       keeps each check's output there; the default is a new temporary folder
#   --simulator      tries the checks, and this script, without a GPU
#
# Exits with 1 if a check fails, and with 77 if there is no GPU. A missed speed goal is no failure.

usage() {
  echo "usage: tools/gpu-check.sh [--prebuilt DIR] [--data DIR] [--logs DIR] [--simulator]" >&2
  exit 2
}

programs='' logs='' data=/usr/share/datasets/fashion-mnist simulated=false
while (($# > 0)); do
  if [[ $1 == --simulator ]]; then
    simulated=true
    shift
    continue
  fi
  (($# > 1)) || usage
  case $1 in
    --prebuilt) programs=$(realpath -m "$2") ;;
    --data) data=$(realpath -m "$2") ;;
    --logs) logs=$(realpath -m "$2") ;;
    *) usage ;;
  esac
  shift 2
done

# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

if [[ -z $programs ]]; then
  tools/setup.sh test
  build release
  programs=$PWD/build
fi
gpu_test=$programs/tests/gpu/gpu_test
conformance=$programs/tests/conformance/conformance
reference_test=$programs/tests/nn/reference_test
train_mlp=$programs/train_mlp
for program in "$gpu_test" "$conformance" "$reference_test" "$train_mlp" "$programs"/tutti-{run,bench}; do
  [[ -x $program ]] && continue
  echo "gpu-check: there is no $program. It needs a build with the tests, CUDA and NCCL." >&2
  exit 2
done
[[ -n $logs ]] || logs=$(mktemp -d -t gpu-check.XXXXXX)
mkdir -p "$logs"

unset TUTTI_BACKEND TUTTI_REPRODUCIBLE GTEST_FILTER
export TUTTI_TEST_DEVICE=cuda TUTTI_TEST_PROGRAM_DIR=$programs TUTTI_TIMEOUT=60
export TUTTI_REFERENCE_DIR=${TUTTI_REFERENCE_DIR:-$PWD/tests/data/reference}
[[ ${LD_LIBRARY_PATH:-} != *tests/gpu/simulator* ]] || simulated=true
if $simulated; then
  export LD_LIBRARY_PATH=$programs/tests/gpu/simulator${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi

doctor=$(TUTTI_LOG=error "$programs/tutti-bench" doctor --json)
gpus=$(sed -E 's/.*"gpus":([0-9]+).*/\1/' <<<"$doctor")
ranks=$((gpus < 4 ? gpus : 4))
first_card=${CUDA_VISIBLE_DEVICES:-0}
one_card=CUDA_VISIBLE_DEVICES=${first_card%%,*}

readonly skipped=77
deadline=$((SECONDS + 460))
rows=()
failures=0

# timed SECONDS COMMAND...: stops the command at its own limit, or at the script's.
timed() {
  local limit=$1 left=$((deadline - SECONDS))
  shift
  ((left > 0)) || return 124
  timeout --kill-after=5 $((limit < left ? limit : left)) "$@"
}

# check TITLE FUNCTION [ARGUMENT...]: the function prints its detail, and writes the rest to $log.
check() {
  local title=$1 start=$SECONDS status=0 verdict=passed detail='no GPU'
  shift
  log=$logs/${title//[^a-zA-Z0-9]/_}.log
  : >"$log"
  if ((gpus == 0)); then status=$skipped; else detail=$("$@") || status=$?; fi
  if ((status == skipped)); then
    verdict=skipped
  elif ((status != 0)); then
    verdict=FAILED failures=$((failures + 1))
    ((status != 124 && status != 137)) || detail='out of time;'
    detail="${detail:+$detail }see $log"
  elif $simulated; then
    verdict=simulated
  fi
  rows+=("$(printf '%-38s %-9s %4d s  %s' "$title" "$verdict" $((SECONDS - start)) "$detail")")
}

skip() {
  echo "$1"
  return $skipped
}

# tests SECONDS [VARIABLE=VALUE...] COMMAND...: runs a GoogleTest program.
tests() {
  timed "$1" env "${@:2}" &>"$log" || return
  local passed left_out
  passed=$(sed -nE 's/^\[  PASSED  \] ([0-9]+) test.*/\1/p' "$log" | tail -1)
  left_out=$(sed -nE 's/^\[  SKIPPED \] ([0-9]+) test.*/\1/p' "$log" | tail -1)
  echo "${passed:-0} tests${left_out:+; $left_out skipped, for more GPUs or the simulator}"
  ((${passed:-0} > 0)) || return $skipped
}

last_value() { sed -nE "s/.*\"$1\": ?([0-9.e+-]+).*/\1/p" "$2" | tail -1; }

train_on_one_card() {
  local device losses=()
  for device in cuda cpu; do
    timed 30 env "$one_card" "$programs/tutti-run" -n 2 "$train_mlp" --device $device \
      --generated-data --hidden 32 --epochs 1 --json &>>"$log" || return
    losses+=("$(last_value loss "$log")")
  done
  awk -v gpu="${losses[0]}" -v cpu="${losses[1]}" 'BEGIN {
    printf "loss %.5f, on the CPU %.5f", gpu, cpu; exit !(cpu > 0 && (gpu - cpu) ^ 2 < 1e-6) }'
}

# It may not follow a fork, so it gets a program that does not fork as well as the kernels' tests.
sanitize() {
  local tool
  tool=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer) || tool=''
  if $simulated; then skip 'needs a real GPU' || return; fi
  [[ -n $tool ]] || skip 'compute-sanitizer is not installed' || return
  local memcheck=("$tool" --tool memcheck --error-exitcode 1 --target-processes all)
  {
    timed 30 "${memcheck[@]}" "$train_mlp" --device cuda --generated-data --max-steps 5 &&
      timed 60 "${memcheck[@]}" --require-cuda-init no "$gpu_test" --gtest_filter='GpuKernels.*'
  } &>"$log" || return
  echo 'memcheck finds no error'
}

beside_pytorch() {
  local python=${TUTTI_PYTHON:-python3} status=0
  if $simulated; then skip 'needs a real GPU' || return; fi
  [[ -f $data/train-images-idx3-ubyte.gz ]] || skip "no Fashion-MNIST in $data" || return
  timed 40 env "$one_card" "$train_mlp" --device cuda --data "$data" --json &>"$log" || return
  local own
  own=$(last_value samples_per_s "$log")
  "$python" -c 'import torch' &>>"$log" || skip "${own%.*} samples/s; $python has no PyTorch" || return
  timed 60 env "$one_card" "$python" tools/gpu_peer.py --data "$data" &>>"$log" || status=$?
  ((status != skipped)) || skip "${own%.*} samples/s; this PyTorch cannot use a GPU" || return
  ((status == 0)) || return $status
  awk -v own="$own" -v peer="$(last_value samples_per_s "$log")" 'BEGIN {
    printf "%.0f against %.0f samples/s: %.2f times (goal: 3, %s)", own, peer, own / peer,
      (own >= 3 * peer ? "met" : "MISSED") }'
}

# The most telling come first, in case time runs out.
check 'kernels against the CPU' tests 60 "$gpu_test" --gtest_filter='GpuKernels.*:GpuMemory.*'
check 'conformance, nccl, up to 4 ranks' \
  tests 90 TUTTI_BACKEND=nccl "$conformance" spawn "$ranks" nccl
check 'reference runs' tests 90 "$reference_test"
check 'conformance, two ranks on one card' \
  tests 60 "$one_card" TUTTI_BACKEND=shm "$conformance" spawn 2 shm
check 'train_mlp, two ranks on one card' train_on_one_card
check 'train_mlp beside PyTorch' beside_pytorch
check 'compute-sanitizer' sanitize
check 'streams, faults and checkpoints' tests 180 "$gpu_test" \
  --gtest_filter='Nccl*:Staging.*:On/*:GpuTraining.*:TrainMlp.*:GpuChoice.*'

if $simulated; then
  echo "$gpus simulated GPU(s): this shows nothing about hardware"
elif ((gpus == 0)); then
  echo "no GPU: $(sed -E 's/.*"why_no_gpu":"(([^"\\]|\\.)*)".*/\1/' <<<"$doctor")"
else
  card=$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null | sed -n 1p) || true
  echo "$gpus GPU(s)${card:+: $card}"
fi
printf '%-38s %-9s %6s  %s\n' check result time detail
printf '%s\n' "${rows[@]}"
((gpus > 0)) || exit $skipped
((failures == 0))
