# shellcheck shell=bash disable=SC2154
# The checks of tools/gpu-check.sh. They run where `set -e` is off, so each step tests its status.

# with 'LIBRARY...' FUNCTION [ARGUMENT...]: skips the check if the machine lacks one of them.
with() {
  local library
  for library in $1; do
    [[ -z ${lacks[$library]:-} ]] || skip "${lacks[$library]}" || return
  done
  "${@:2}"
}

# tests SECONDS [VARIABLE=VALUE...] COMMAND...: runs a GoogleTest program.
tests() {
  timed "$1" env "${@:2}" &>"$log" || return
  local passed left_out
  passed=$(sed -nE 's/^\[  PASSED  \] ([0-9]+) test.*/\1/p' "$log" | tail -1)
  left_out=$(sed -nE 's/^\[  SKIPPED \] ([0-9]+) test.*/\1/p' "$log" | tail -1)
  echo "${passed:-0} tests${left_out:+; $left_out skipped, for more GPUs or the simulator}"
  ((${passed:-0} > 0)) || return "$skipped"
}

# values KEY FILE: that number from each line of JSON.
values() { sed -nE "s/.*\"$1\": ?([0-9.e+-]+).*/\1/p" "$2"; }

train_on_one_card() {
  local device losses=()
  for device in cuda cpu; do
    timed 30 env "$one_card" "$programs/tutti-run" -n 2 "$programs/train_mlp" --device $device \
      --generated-data --hidden 32 --epochs 1 --json &>>"$log" || return
    losses+=("$(values loss "$log" | tail -1)")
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
  local run=("$tool" --error-exitcode 1 --target-processes all --tool) status=0
  local tests_of=(--require-cuda-init no "$gpu_test")
  {
    timed 30 "${run[@]}" memcheck "$programs/train_mlp" --device cuda --generated-data --max-steps 5 &&
      timed 60 "${run[@]}" memcheck "${tests_of[@]}" --gtest_filter='GpuKernels.*:GpuBlocks.*' &&
      timed 40 "${run[@]}" racecheck "${tests_of[@]}" --gtest_filter='GpuBlocks.*'
  } &>"$log" || status=$?
  ! grep -q 'Device not supported' "$log" || skip 'it does not support this device' || return
  ((status == 0)) || return $status
  echo 'memcheck and racecheck find no error'
}

# run_peer TUTTIS_FIGURE SCRIPT [ARGUMENT...]: writes to $scratch/peer. A peer that cannot run here
# says why in its last line.
run_peer() {
  local own=$1 status=0
  shift
  local in_python=(env "$one_card" LD_LIBRARY_PATH="$python_library_path" "$python")
  timed 90 "${in_python[@]}" "$@" >"$scratch/peer" 2>>"$log" || status=$?
  cat "$scratch/peer" >>"$log"
  ((status != skipped)) || skip "$own; $(tail -1 "$scratch/peer")" || return
  # Only now, since the import takes seconds.
  if ((status == 1 || status == 127)); then
    timed 30 "${in_python[@]}" -c 'import torch' &>>"$log" ||
      skip "$own; $python cannot import PyTorch" || return
  fi
  return $status
}

mlp_beside_pytorch() {
  if $simulated; then skip 'needs a real GPU' || return; fi
  has_fashion_mnist || skip "no Fashion-MNIST in $data" || return
  timed 40 env "$one_card" "$programs/train_mlp" --device cuda --data "$data" --json &>"$log" ||
    return
  local own
  own=$(values samples_per_s "$log" | tail -1)
  run_peer "${own%.*} samples/s" bench/peers/torch_mlp.py --device cuda --data "$data" || return
  awk -v own="$own" -v peer="$(values samples_per_s "$scratch/peer" | tail -1)" 'BEGIN {
    printf "%.0f against %.0f samples/s: %.2f times", own, peer, own / peer }'
}

# write_tokens VOCABULARY FILE: ids of 16 bits, as uneven as words are. The time for an embedding's
# gradient depends on that.
write_tokens() {
  printf '%b' "$(awk -v vocabulary="$1" 'BEGIN {
    srand(1)
    for (i = 0; i < 120000; i++) {
      id = int(vocabulary ^ rand()) - 1
      printf "\\x%02x\\x%02x", id % 256, int(id / 256)
    } }')" >"$2"
}

# median_speed FILE: of the 9 steps that follow 3 of warm-up.
median_speed() { values tokens_per_s "$1" | tail -9 | sort -g | sed -n 5p; }

# gpt2_beside_pytorch PRECISION TOLERANCE: both start from the same weights and take the same
# batches, so their losses after two updates must agree within that share.
gpt2_beside_pytorch() {
  local layers=12 heads=12 width=768 vocabulary=50257 length=1024 device=cuda
  if $simulated; then layers=2 heads=2 width=64 vocabulary=300 length=16 device=cpu; fi
  local train=(env "$one_card" "$programs/train_gpt2" --device cuda --json)
  local run=(--data "$scratch/tokens.bin" --seq-len "$length" --batch-size 8) status=0 own
  if [[ ! -f $scratch/gpt2/model.safetensors ]]; then
    write_tokens $vocabulary "$scratch/tokens.bin"
    timed 60 "${train[@]}" "${run[@]}" --layers $layers --heads $heads --width $width \
      --vocab $vocabulary --max-steps 0 --output "$scratch/gpt2" &>>"$log" || status=$?
  fi
  run+=(--init "$scratch/gpt2" --max-steps 12 --precision "$1")
  ((status != 0)) || timed 60 "${train[@]}" "${run[@]}" >"$scratch/own" 2>>"$log" || status=$?
  ! grep -q CUDA_ERROR_OUT_OF_MEMORY "$log" || skip 'the card has too little free memory' || return
  ((status == 0)) || return $status
  cat "$scratch/own" >>"$log"
  own=$(median_speed "$scratch/own")
  run_peer "${own%.*} tokens/s" bench/peers/torch_gpt2.py "${run[@]}" --device $device || return
  awk -v own="$own" -v peer="$(median_speed "$scratch/peer")" -v tolerance="$2" \
    -v loss="$(values loss "$scratch/own" | sed -n 3p)" \
    -v peers_loss="$(values loss "$scratch/peer" | sed -n 3p)" 'BEGIN {
    printf "%.0f against %.0f tokens/s: %.2f times; ", own, peer, own / peer
    printf "loss %.4f against %.4f", loss, peers_loss
    exit !(peers_loss > 0 && (loss / peers_loss - 1) ^ 2 < tolerance ^ 2) }'
}

beside_plain_nccl() {
  ((gpus > 1)) || skip 'needs 2 GPUs' || return
  local sizes=4K,1M,256M
  if $simulated; then sizes=4K,64K; fi
  timed 60 "$programs/tutti-run" -n "$gpus" "$programs/tutti-bench" all_reduce --device cuda \
    --backend nccl --baseline nccl --sizes $sizes --json &>"$log" || return
  paste <(values size "$log") <(values time_us "$log") <(values baseline_time_us "$log") |
    awk -v gpus="$gpus" '{
      size = $1 < 2 ^ 20 ? ($1 / 2 ^ 10 " KiB") : ($1 / 2 ^ 20 " MiB")
      printf "%s %s in %.1f against %.1f us", (NR > 1 ? "," : gpus " cards:"), size, $2, $3
    } END { exit NR == 0 }'
}

# NCCL refuses two ranks on a card of one host. So each rank claims a host of its own, and they talk
# over loopback.
share_a_card() {
  # shellcheck disable=SC2016
  tests 60 "${shared_card[@]}" TUTTI_BACKEND=nccl GTEST_FILTER='-*EveryType*:*InPlace*' \
    "$programs/tutti-run" -n 2 bash -c 'NCCL_HOSTID=rank$RANK exec "$0" launched 2 nccl' \
    "$conformance" && return
  local status=$?
  touch "$scratch/cannot_share"
  return $status
}

# The spinning kernel is NCCL's, which waits for a second rank.
load_beside_a_kernel() {
  local command=("$gpu_test" --gtest_filter='KernelLoad.*') detail
  if ((gpus > 1)); then
    tests 45 "${command[@]}"
    return
  fi
  [[ ! -e $scratch/cannot_share ]] || skip 'needs 2 GPUs, or two NCCL ranks on one' || return
  detail=$(tests 45 "${shared_card[@]}" NCCL_HOSTID=each "${command[@]}") || return
  echo "$detail, with both ranks on one card (unsupported)"
}

# The most telling come first, in case time runs out.
run_checks() {
  local gpu_test=$programs/tests/gpu/gpu_test conformance=$programs/tests/conformance/conformance
  local shared_card=("$one_card" NCCL_NET=Socket NCCL_SOCKET_IFNAME=lo)
  local kernels='GpuKernels.*:GpuBlocks.*:GpuSelection.*:GpuMemory.*:CombineSlices.*'
  local products='GpuKernels.*Products*:GpuKernels.*Attention*:GpuOperations.*:GpuImages.*'

  check 'kernels against the CPU' tests 60 "$gpu_test" --gtest_filter="$kernels:-$products"
  check 'matrix products against the CPU' \
    with cuBLAS tests 60 "$gpu_test" --gtest_filter="$products"
  check 'conformance, nccl, up to 4 ranks' \
    with NCCL tests 90 TUTTI_BACKEND=nccl "$conformance" spawn $((gpus < 4 ? gpus : 4)) nccl
  check 'train_gpt2 beside PyTorch, float32' with cuBLAS gpt2_beside_pytorch fp32 0.001
  check 'train_gpt2 beside PyTorch, bfloat16' with cuBLAS gpt2_beside_pytorch bf16 0.02
  check 'reference runs' with cuBLAS tests 90 "$programs/tests/nn/reference_test"
  check 'all-reduce beside plain NCCL, all cards' with NCCL beside_plain_nccl
  check 'conformance, two ranks on one card' \
    tests 60 "$one_card" TUTTI_BACKEND=shm "$conformance" spawn 2 shm
  check 'train_mlp, two ranks on one card' with cuBLAS train_on_one_card
  check 'train_mlp beside PyTorch' with cuBLAS mlp_beside_pytorch
  check 'two NCCL ranks on one card (unsupported)' with NCCL share_a_card
  check 'kernel load beside a spinning kernel' with NCCL load_beside_a_kernel
  check 'compute-sanitizer' with cuBLAS sanitize
  check 'streams, faults and checkpoints' with 'cuBLAS NCCL' \
    tests 180 "$gpu_test" --gtest_filter="-$kernels:$products:KernelLoad.*"
}
