#!/usr/bin/env bash
# Builds the wheel as `pip install .` would, and tests it in environments outside the checkout: a
# clean one, and one with the PyTorch of TUTTI_PYTHON, if that is set.
#
#   tests/python/check.sh [PYTEST_OPTION...]
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

python=${TUTTI_PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

choose_build_tools
"$python" -m venv "$scratch/clean"
"$scratch/clean/bin/pip" wheel --quiet --no-deps --wheel-dir "$scratch" \
  --config-settings build-dir=build-python ${CI:+--config-settings cmake.define.TUTTI_WERROR=ON} .
"$scratch/clean/bin/pip" install --quiet "$scratch"/tutti_comm-*.whl pytest

pytest=(-m pytest -ra -p no:cacheprovider "$@")
if [[ -z ${TUTTI_PYTHON:-} ]]; then
  "$scratch/clean/bin/python" "${pytest[@]}"
  exit
fi
"$scratch/clean/bin/python" "${pytest[@]}" --ignore tests/python/pytorch
"$python" -m venv --system-site-packages "$scratch/torch"
"$scratch/torch/bin/pip" install --quiet --force-reinstall --no-deps "$scratch"/tutti_comm-*.whl
"$scratch/torch/bin/pip" install --quiet expecttest pytest
"$scratch/torch/bin/python" -c 'import torch'
"$scratch/torch/bin/python" "${pytest[@]}" tests/python/pytorch
