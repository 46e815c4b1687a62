#!/usr/bin/env bash
# Plants includes in a small tree, and expects tools/layers.py to refuse just the wrong ones.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
cd "$tree"

mkdir -p docs core/stray
for folder in core/low core/high backends/net nn/ops; do
  mkdir -p $folder
  touch $folder/x.h
  echo "| \`$folder/\` | |" >>docs/architecture.md
done

# expect STATUS FOLDER INCLUDE
expect() {
  local status=0
  echo "#include $3" >"$2/y.cpp"
  python3 "$root/tools/layers.py" "$2/y.cpp" 2>said || status=$?
  if ((status != $1)) || { ((status != 0)) && ! grep -qF "$2/y.cpp" said; }; then
    echo "layers_test: including $3 in $2 gave status $status: $(<said)" >&2
    return 1
  fi
}

expect 0 core/high '"core/low/x.h"'
expect 0 core/low '"x.h"'
expect 0 nn/ops '"core/high/x.h"'
expect 1 core/low '"core/high/x.h"'
expect 1 core/low '<core/high/x.h>'
expect 1 core/low '"../high/x.h"'
expect 1 core/high '"nn/ops/x.h"'
expect 1 nn/ops '"backends/net/x.h"'
expect 1 core/stray '<vector>'
