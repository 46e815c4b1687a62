#!/usr/bin/env bash
# Checks Tutti on this machine's GPUs in under 8 minutes, the build aside, and prints one table.
#
#   tools/gpu-check.sh [--prebuilt DIR] [--data DIR] [--logs DIR] [--only PATTERN] [--simulator]
#   tools/gpu-check.sh --pack DIR [--prebuilt DIR] [--data DIR]
#
#   --pack DIR       checks nothing, but gathers there all that the check needs on another machine
#   --prebuilt DIR   takes the programs from a build folder, which may come from another machine
#   --data DIR       Fashion-MNIST, for the comparison with the PyTorch of $TUTTI_PYTHON or python3
#   --logs DIR       keeps each check's output there; the default is a new temporary folder
#   --only PATTERN   runs the checks whose titles match this extended regular expression
#   --simulator      tries the checks, and this script, without a GPU
#
# Exits with 1 if a check fails, with 2 if it cannot start, and with 77 if there is no GPU.

refuse() {
  echo "gpu-check: $1" >&2
  exit 2
}

usage() {
  echo "gpu-check: $1" >&2
  sed -n '4,12s/^# \{0,3\}//p' "$0" >&2
  exit 2
}

programs='' logs='' data='' pack='' only='' simulated=false
while (($# > 0)); do
  case $1 in
    --simulator)
      simulated=true
      shift
      continue
      ;;
    --pack | --prebuilt | --data | --logs | --only) [[ -n ${2:-} ]] || usage "$1 needs a value." ;;
    *) usage "there is no option $1." ;;
  esac
  case $1 in
    --pack) pack=$(realpath -m "$2") ;;
    --prebuilt) programs=$(realpath -m "$2") ;;
    --data) data=$(realpath -m "$2") ;;
    --logs) logs=$(realpath -m "$2") ;;
    --only) only=$2 ;;
  esac
  shift 2
done
if [[ -n $pack && (-n $logs$only || $simulated == true) ]]; then
  usage '--pack checks nothing. Give --logs, --only and --simulator to the script in the pack.'
fi
# Its links stay, since a virtual environment is found by the path of its python.
python=${TUTTI_PYTHON:-python3}
[[ $python != */* ]] || python=$(realpath -ms "$python")

# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"
source tools/gpu-check/pack.sh
source tools/gpu-check/machine.sh
source tools/gpu-check/table.sh
source tools/gpu-check/checks.sh

scratch=$(mktemp -d -t gpu-check-scratch.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
readonly program_paths=(tests/gpu/gpu_test tests/conformance/conformance tests/nn/reference_test
  train_mlp train_gpt2 tutti-run tutti-bench)

[[ -z $pack ]] || check_pack_folder "$pack"
if is_pack .; then
  data=${data:-$PWD/fashion-mnist}
  if [[ -z $programs ]]; then
    programs=$scratch/programs
    unpack_programs "$programs"
  fi
elif [[ -z $programs ]]; then
  tools/setup.sh test
  build release
  programs=$PWD/build
fi
data=${data:-/usr/share/datasets/fashion-mnist}
for program in "${program_paths[@]}"; do
  [[ -x $programs/$program ]] ||
    refuse "there is no $programs/$program. It needs a build with the tests, CUDA and NCCL."
done

if [[ -n $pack ]]; then
  make_pack "$pack"
  exit
fi

[[ -n $logs ]] || logs=$(mktemp -d -t gpu-check.XXXXXX)
mkdir -p "$logs"
unset TUTTI_BACKEND TUTTI_REPRODUCIBLE GTEST_FILTER
export TUTTI_TEST_DEVICE=cuda TUTTI_TEST_PROGRAM_DIR=$programs TUTTI_TIMEOUT=60
export TUTTI_REFERENCE_DIR=${TUTTI_REFERENCE_DIR:-$PWD/tests/data/reference}

start_clock
examine_machine
run_checks
((${#rows[@]} > 0)) || refuse "no check's title matches '$only'. Leave out --only to see them all."
describe_machine
print_table
((gpus > 0)) || exit $skipped
((failures == 0))
