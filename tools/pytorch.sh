#!/usr/bin/env bash
# Installs PyTorch and the other optional peers of the tests, where it can, and prints the variables
# that name them. It needs micromamba, since PyPI's PyTorch brings gigabytes of CUDA.
#
#   eval "$(tools/pytorch.sh)"
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

install_pytorch() {
  [[ -e $1/complete ]] && return
  command -v micromamba >/dev/null &&
    micromamba create --quiet --yes --prefix "$1" --channel conda-forge \
      python=3.13 pytorch-cpu=2.14.1 numpy pip &&
    "$1/bin/python" -m pip install --quiet matplotlib safetensors 'transformers>=5,<6' &&
    touch "$1/complete"
}

if [[ -z ${TUTTI_PYTHON:-} ]]; then
  prefix=$TUTTI_CACHE_DIR/pytorch-2.14.1
  if ! install_pytorch "$prefix" >&2; then
    echo "pytorch: it could not be installed, so the tests that need it are skipped" >&2
    exit 0
  fi
  TUTTI_PYTHON=$prefix/bin/python
fi
printf 'export TUTTI_PYTHON=%q\n' "$TUTTI_PYTHON"

download='from huggingface_hub import snapshot_download as get
print(get("distilbert/distilgpt2", allow_patterns=["*.json", "*.txt", "model.safetensors"]))'
if model=${TUTTI_GPT2:-$("$TUTTI_PYTHON" -c "$download")}; then
  printf 'export TUTTI_GPT2=%q\n' "$model"
else
  echo "pytorch: distilgpt2 could not be downloaded, so the test that needs it is skipped" >&2
fi
