#!/usr/bin/env bash
# Generates the API reference from the public headers, as build/api/index.html.
# Any warning is an error, and so is a class or a header without a comment.
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

tools/setup.sh docs

# generate [SETTING...]
generate() {
  rm -rf build/api
  mkdir -p build
  printf '%s\n' "@INCLUDE = tools/api-docs/Doxyfile" "$@" | doxygen -
}

# Doxygen either lists what has no comment or warns of it, so the check is a run of its own.
# It spares members, since a name such as `rank` can say all.
warnings=$(generate EXTRACT_ALL=NO WARN_AS_ERROR=NO 2>&1)
if grep 'Compound .* is not documented' <<<"$warnings" >&2; then
  echo "api-docs: give each of these a /// comment that says what it is." >&2
  exit 1
fi
generate

if grep -rlE 'detail::|::detail|TUTTI_API' build/api >&2; then
  echo "api-docs: these pages show a private name. Hide it in tools/api-docs/filter.py." >&2
  exit 1
fi
echo "api-docs: wrote build/api/index.html"
