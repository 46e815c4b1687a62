#!/usr/bin/env bash
# On Debian: builds for AArch64 and runs the kernels' and shm's tests under qemu. qemu keeps the
# host's memory order, so on x86 this finds wrong code but not a missing fence.
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

tools/setup.sh cross
choose_build_tools

# The libraries are unpacked here, so that the system needs no second architecture.
root=$TUTTI_CACHE_DIR/arm64
packages=(libfmt-dev libgmock-dev libgtest-dev librapidcheck-dev libssl-dev libutf8proc-dev zlib1g-dev)
if ! grep -qsxF "${packages[*]}" "$root/complete"; then
  mkdir -p "$root/lists/partial"
  touch "$root/status"
  arm64=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Lists="$root/lists"
    -o Dir::State::status="$root/status" -o Dir::Cache="$root" -o APT::Sandbox::User="$(id -un)")
  apt-get "${arm64[@]}" -qq update
  mapfile -t runtime < <(apt-cache "${arm64[@]}" depends "${packages[@]}" |
    grep -oP 'Depends: \K(libfmt|libssl|libutf8proc|zlib)\S+')
  (cd "$root" && apt-get "${arm64[@]}" -qq download "${packages[@]}" "${runtime[@]}")
  for package in "$root"/*.deb; do dpkg-deb --extract "$package" "$root"; done
  echo "${packages[*]}" >"$root/complete"
fi

libraries=$root/usr/lib/aarch64-linux-gnu
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
export QEMU_SET_ENV=LD_LIBRARY_PATH=$libraries:$root/lib/aarch64-linux-gnu
PKG_CONFIG_LIBDIR=$libraries/pkgconfig PKG_CONFIG_SYSROOT_DIR=$root \
  cmake -S . -B build-arm64 --log-level=WARNING -DTUTTI_WERROR=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_PREFIX_PATH="$root/usr" \
  -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include/aarch64-linux-gnu" \
  -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64 -DTUTTI_WITH_MPI=OFF -DTUTTI_WITH_CUDA=OFF
cmake --build build-arm64 --target core_test conformance "$@"
ctest --test-dir build-arm64 --output-on-failure --no-tests=error \
  -R '^(core_test\.|conformance\.shm\.[1-5]_)'
