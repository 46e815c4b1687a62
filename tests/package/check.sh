#!/usr/bin/env bash
# Builds an outside project against Tutti in each way that docs/embedding.md offers, and runs it on
# two ranks. FetchContent sees only what is committed.
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

# A fixed name, since the compiler cache tells paths apart.
work=$PWD/build-package
rm -rf "$work"
mkdir "$work"

# quietly COMMAND...: shows the output only of a command that fails.
quietly() {
  "$@" &>"$work/last.log" && return
  tail -n 60 "$work/last.log"
  return 1
}

# configure_outside NAME [OPTION...]
configure_outside() { quietly cmake -S tests/package/project -B "$work/$1" "${@:2}"; }

build_outside() {
  configure_outside "$@"
  quietly cmake --build "$work/$1"
}

# expect TEXT PROGRAM
expect() {
  local output
  output=$(timeout 120 "$work/static/bin/tutti-run" -n 2 "${@:2}")
  [[ $output == *"$1"* ]] && return
  echo "package: $2 printed \"$output\", without \"$1\"" >&2
  return 1
}

# install_and_move BUILD_FOLDER NAME
install_and_move() {
  quietly cmake --install "$1" --prefix "$work/first-place"
  mv "$work/first-place" "$work/$2"
  if grep -rlIF "$PWD" "$work/$2"; then
    echo "package: these installed files name the source or build folder" >&2
    return 1
  fi
}

# link_with NAME PACKAGES COMPILER ARGUMENT...: makes $work/linked with the flags of pkg-config.
link_with() {
  local folder flags words
  folder=$(dirname "$(find "$work/$1" -name tutti.pc)")
  read -ra words <<<"$2"
  flags=$(PKG_CONFIG_PATH=$folder pkg-config --cflags --libs "${words[@]}")
  read -ra words <<<"$flags"
  quietly "${@:3}" "${words[@]}" -Wl,-rpath,"$folder/.." -o "$work/linked"
}

# check_c_example NAME PACKAGES [OPTION...]
check_c_example() {
  link_with "$1" "$2" cc -std=c99 -Wall -Wextra -Wpedantic -Werror examples/c_api/main.c "${@:3}"
  expect "2 ranks found y = 3.00x + 1.00" "$work/linked"
}

# check_pkg_config NAME
check_pkg_config() {
  check_c_example "$1" tutti
  check_c_example "$1" tutti-data
  link_with "$1" tutti-comm c++ -std=c++20 tests/package/project/main.cpp -Wl,--no-as-needed
  expect "2 ranks summed to 3" "$work/linked"
  if readelf -d "$work/linked" | grep -E 'tutti_data|utf8proc|libz\.'; then
    echo "package: tutti-comm links these, which only tutti-data needs" >&2
    return 1
  fi
}

echo "package: installed, with static libraries"
quietly build release train_mlp train_gpt2 tutti-run tutti-bench
choose_build_tools
install_and_move build static
expect "#wrong" "$work/static/bin/tutti-bench" barrier -n 1
expect "--epochs" "$work/static/bin/train_mlp" --help
expect "--seq-len" "$work/static/bin/train_gpt2" --help
check_pkg_config static
link_with static tutti-nn c++ -std=c++20 examples/custom_module/main.cpp
if [[ -f $work/static/include/tutti/mpi.h ]]; then
  link_with static tutti-mpi c++ -std=c++20 examples/mpi_handover/main.cpp
fi
# The oldest compiler that the public headers promise to suit.
oldest=$(command -v clang++-14 || command -v clang++-19)
build_outside found -DCMAKE_PREFIX_PATH="$work/static" -DCMAKE_CXX_COMPILER="$oldest" \
  -DTUTTI_EXAMPLES="$PWD/examples"
expect "2 ranks summed to 3" "$work/found/outside"
expect "2 ranks, loss" "$work/found/custom_module"

echo "package: each public header by itself, with $oldest"
find "$work/static/include" -name '*.h' ! -name mpi.h -print0 |
  xargs -0 -P "$jobs" -n 1 "$oldest" -std=c++20 -fsyntax-only -Wall -Wextra -Werror \
    -I"$work/static/include" -x c++-header

echo "package: FetchContent, with shared libraries and without Eigen, MPI or CUDA"
build_outside fetched -DTUTTI_URL="file://$PWD" -DTUTTI_TAG="$(git rev-parse HEAD)" \
  -DBUILD_SHARED_LIBS=ON -DTUTTI_INSTALL=ON -DTUTTI_WITH_MPI=OFF -DTUTTI_WITH_CUDA=OFF \
  -DCMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON
expect "2 ranks summed to 3" "$work/fetched/outside"

echo "package: installed, with shared libraries"
install_and_move "$work/fetched" shared
# The same objects make the static libraries for the check of -static below.
build_outside fetched -DBUILD_SHARED_LIBS=OFF
install_and_move "$work/fetched" static-without-mpi
rm -rf "$work/fetched"
check_pkg_config shared
build_outside found-shared -DCMAKE_PREFIX_PATH="$work/shared"
expect "2 ranks summed to 3" "$work/found-shared/outside"
symbols=$(find "$work/shared" -type f -name 'libtutti_*' -exec nm -DC --defined-only {} +)
if grep -vE '^$|:$| TUTTI_(0|PRIVATE)$|@@TUTTI_PRIVATE$| (tutti_|(.* for )?tutti::)' <<<"$symbols" ||
  grep -E ' tutti::detail::[^ ]*\(.*@@TUTTI_0$' <<<"$symbols"; then
  echo "package: these symbols are exported, but are not public" >&2
  exit 1
fi

echo "package: a C program linked with -static, without MPI"
check_c_example static-without-mpi "--static tutti-data" -static

# FetchContent has compiled the same sources in the same way.
echo "package: add_subdirectory, as far as generating the build"
configure_outside added -DTUTTI_FOLDER="$PWD" -DTUTTI_EXAMPLES="$PWD/examples"
