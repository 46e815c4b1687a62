#!/usr/bin/env bash
# Runs libFuzzer on each parser, under ASan and UBSan.
#
#   tools/fuzz.sh [SECONDS [NAME...]]     the default is 60 seconds for each tests/fuzz/NAME_fuzzer.cpp
#
# An input that fails is kept in build-asan/fuzz/. Once it is fixed, add it to tests/fuzz/corpus/NAME/.
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

seconds=${1:-60}
names=("${@:2}")
((${#names[@]} > 0)) || mapfile -t names < <(basename -s _fuzzer.cpp tests/fuzz/*_fuzzer.cpp)

tools/setup.sh ci
build asan "${names[@]/%/_fuzzer}"
for name in "${names[@]}"; do
  found=build-asan/fuzz/$name
  mkdir -p "$found"
  # CI must judge the change and not its luck, so there the seed is fixed.
  if ! "build-asan/tests/fuzz/${name}_fuzzer" -max_total_time="$seconds" -timeout=20 ${CI:+-seed=1} \
    -artifact_prefix="$found-" "$found" "tests/fuzz/corpus/$name" &>"$found.log"; then
    tail -n 60 "$found.log"
    exit 1
  fi
  echo "fuzz: $name: $(grep '^Done' "$found.log")"
done
