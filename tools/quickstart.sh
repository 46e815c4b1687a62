#!/usr/bin/env bash
# Installs what is missing, builds Tutti and trains an MLP on 4 ranks. Arguments go to train_mlp.
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"
caller=$OLDPWD
root=$PWD

# Standard output is left to train_mlp, for the sake of --json.
tools/setup.sh build >&2
build release train_mlp tutti-run tutti-bench >&2
cd "$caller"
exec "$root/build/tutti-run" -n 4 "$root/build/train_mlp" "$@"
