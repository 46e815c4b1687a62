#!/usr/bin/env bash
# Checks the files that git knows or would add.
#
#   tools/lint.sh [format|shell|python|layers|tidy]...     the default is all of them
#   tools/lint.sh fix                                      formats C++ and Python in place
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

# on_files PATTERN... -- COMMAND...
on_files() {
  local patterns=()
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  shift
  git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" | xargs -0 -r "$@"
}

# Pinned, because each release finds new things. NumPy gives mypy types, and nanobind headers.
python_tools=$TUTTI_CACHE_DIR/ruff-0.6.9-mypy-1.11.2-numpy-2.1.3-nanobind-3.1.0
install_python_tools() {
  "$python_tools/bin/mypy" --version &>/dev/null && [[ -x $python_tools/bin/ruff ]] && return
  python3 -m venv --clear "$python_tools"
  "$python_tools/bin/pip" install --quiet ruff==0.6.9 mypy==1.11.2 numpy==2.1.3 nanobind==3.1.0
}

cxx_files=('*.h' '*.c' '*.cpp' '*.cu' '*.cuh')

lint_format() { on_files "${cxx_files[@]}" -- clang-format-19 --dry-run --Werror; }

lint_shell() { on_files '*.sh' .ci/run -- shellcheck --external-sources; }

lint_python() {
  install_python_tools
  on_files '*.py' '*.pyi' -- "$python_tools/bin/ruff" check --quiet
  on_files '*.py' '*.pyi' -- "$python_tools/bin/ruff" format --quiet --diff
  on_files '*.py' '*.pyi' ':!tests/python' -- "$python_tools/bin/mypy" --cache-dir "$TUTTI_CACHE_DIR/mypy"
}

lint_layers() {
  tests/tools/layers_test.sh
  on_files {core,backends,samplers,nn}/'*.'{h,cpp,cu,cuh} ':!*/include/*' -- python3 tools/layers.py
  if git grep --untracked -nE '^#include ("|<(CLI|Eigen|fmt|nlohmann|openssl)/|<(cuda|nccl|utf8proc|xxhash|zlib))' \
    -- '*/include/tutti/*'; then
    echo "lint: public headers include only the standard library and each other" >&2
    return 1
  fi
}

lint_tidy() {
  choose_build_tools
  # Only configured, never built: it needs a compiler command for each file by itself.
  cmake --preset release -B build-tidy --log-level=WARNING -DTUTTI_UNITY_TESTS=OFF
  on_files '*.c' '*.cpp' ':!python' -- python3 tools/tidy.py
  install_python_tools
  cmake -S . -B build-tidy/python --log-level=WARNING -DTUTTI_BUILD_PYTHON=ON \
    -DPython_EXECUTABLE="$python_tools/bin/python" \
    -Dnanobind_DIR="$("$python_tools/bin/python" -m nanobind --cmake_dir)"
  on_files 'python/*.cpp' -- python3 tools/tidy.py --build build-tidy/python
}

lint_fix() {
  install_python_tools
  on_files "${cxx_files[@]}" -- clang-format-19 -i
  on_files '*.py' '*.pyi' -- "$python_tools/bin/ruff" format --quiet
}

(($# > 0)) || set -- format shell python layers tidy
tools/setup.sh ci
for check; do
  if ! declare -F "lint_$check" >/dev/null; then
    echo "usage: tools/lint.sh [format|shell|python|layers|tidy|fix]..." >&2
    exit 2
  fi
  echo "lint: $check"
  "lint_$check"
done
