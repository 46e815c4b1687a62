# shellcheck shell=bash disable=SC2034,SC2154
# Finds out what this machine has for tools/gpu-check.sh: GPUs, cuBLAS and NCCL.

# For "cuBLAS" and "NCCL", why the library cannot be used.
declare -A lacks=()

# The folders of cuBLAS and NCCL in the wheels of $python, which are off the loader's path.
wheel_folders() {
  timed 20 "$python" -c '
import pathlib, sys
patterns = "nvidia/*/lib/libcublas.so.*", "nvidia/*/lib/libnccl.so.*"
files = [file for root in sys.path for name in patterns for file in pathlib.Path(root).glob(name)]
print(":".join(dict.fromkeys(str(file.parent.resolve()) for file in files)))' 2>/dev/null
}

# probe LIBRARY FILE COMMAND...: only a failure to load counts. Any other is left for a check.
probe() {
  local library=$1 file=$2 log=$logs/$1.log
  shift 2
  timed 30 env "$one_card" "$@" &>"$log" && return
  if grep -qE "cannot load [^ ]*$file" "$log"; then
    lacks[$library]="no $library on LD_LIBRARY_PATH or in the wheels of $python"
  elif grep -qE "${file}[^ ]* is too old" "$log"; then
    lacks[$library]="$library is too old; see $log"
  fi
}

examine_machine() {
  # PyTorch finds its own libraries, and must not meet the simulator's.
  python_library_path=${LD_LIBRARY_PATH:-}
  [[ $python_library_path != *tests/gpu/simulator* ]] || simulated=true python_library_path=''
  if $simulated; then
    export LD_LIBRARY_PATH=$programs/tests/gpu/simulator${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  fi
  wheels=$(wheel_folders) || wheels=''
  [[ -z $wheels ]] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$wheels

  doctor=$(timed 60 env TUTTI_LOG=error "$programs/tutti-bench" doctor --json) ||
    refuse "tutti-bench doctor fails here. If a library is missing, bring the programs by --pack."
  gpus=$(sed -E 's/.*"gpus":([0-9]+).*/\1/' <<<"$doctor")
  local cards=${CUDA_VISIBLE_DEVICES:-0}
  one_card=CUDA_VISIBLE_DEVICES=${cards%%,*}
  ((gpus > 0)) || return 0
  probe cuBLAS libcublas "$programs/train_mlp" --device cuda --backend shm --generated-data \
    --hidden 4 --max-steps 1
  probe NCCL libnccl "$programs/tutti-bench" doctor --backend nccl
}

describe_machine() {
  local card
  if ((gpus == 0)); then
    echo "no GPU: $(sed -E 's/.*"why_no_gpu":"(([^"\\]|\\.)*)".*/\1/' <<<"$doctor")"
    return
  elif $simulated; then
    echo "$gpus simulated GPU(s): this shows nothing about hardware"
  else
    card=$(timeout --signal=KILL 3 nvidia-smi --query-gpu=name,driver_version \
      --format=csv,noheader 2>/dev/null | sed -n 1p) || true
    echo "$gpus GPU(s)${card:+: $card}"
  fi
  [[ -z $wheels ]] || echo "wheels: $wheels"
}
