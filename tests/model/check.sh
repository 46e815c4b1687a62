#!/usr/bin/env bash
# Checks the model of the agreement on membership, and that spin finds each planted mistake in it.
set -euo pipefail

model=$(realpath "$(dirname "$0")/membership.pml")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# Usage: check PROCESSES FOUNDERS ROSTERS [MISTAKE]
check() {
  local output
  spin "-DPROCESSES=$1" "-DFOUNDERS=$2" "-DROSTERS=$3" "-DMISTAKE=${4:-0}" -a "$model"
  cc -O1 -w -DSAFETY -DNOREDUCE -o pan pan.c
  output=$(./pan -E -w24)
  echo "$*: $(grep -o 'errors: [0-9]*' <<<"$output") in$(grep -m1 -o ' [0-9.e+]* states\b' <<<"$output")"
  if (($# == 4)); then
    grep -q 'assertion violated' <<<"$output" && return
  else
    grep -q 'errors: 0' <<<"$output" && ! grep -q 'too small\|not completed' <<<"$output" && return
  fi
  echo "$output"
  return 1
}

check 3 2 4
check 3 3 4
check 4 3 3
check 4 4 3
check 3 3 4 FORGETS_OFFERS
check 3 3 4 TRUSTS_ALL_DEATHS
check 4 4 3 ANY_HALF_WILL_DO
check 3 2 4 NEVER_GETS_FAR
