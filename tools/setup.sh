#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that are missing, as root or through sudo.
#
#   tools/setup.sh [build|test|ci|cross|docs]     what for; the default is test
#
# CUDA is never installed: the build uses it where it finds it.
set -euo pipefail

level=${1:-test}
required=(g++ make cmake ninja-build pkg-config libcli11-dev libeigen3-dev libfmt-dev
  libssl-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev libgtest-dev libgmock-dev
  librapidcheck-dev libutf8proc-dev)
# Tutti works without these, and not every release or processor has them.
optional=(ccache dataset-fashion-mnist libbenchmark-dev)
# Open MPI would displace another MPI that the machine is set up for.
command -v mpicxx >/dev/null || optional+=(libopenmpi-dev openmpi-bin)

case $level in
  build) ;;
  test) required+=(iproute2) ;;
  ci)
    required+=(iproute2 git ccache clang-19 clang-format-19 clang-tidy-22 libclang-rt-19-dev llvm-19
      python3 python3-dev python3-venv shellcheck spin doxygen)
    optional+=(clang-14 mpich)
    ;;
  cross) required+=(g++-aarch64-linux-gnu qemu-user) ;;
  docs) required=(doxygen python3) optional=() ;;
  *)
    echo "usage: tools/setup.sh [build|test|ci|cross|docs]" >&2
    exit 2
    ;;
esac

if ! command -v apt-get >/dev/null; then
  echo "setup: this is not Debian or Ubuntu. The build needs the equivalents of: ${required[*]}" >&2
  exit 0
fi

missing() {
  local package
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      echo "$package"
  done
}
mapfile -t needed < <(missing "${required[@]}")
mapfile -t wanted < <(missing "${optional[@]}")
((${#needed[@]} + ${#wanted[@]} > 0)) || exit 0

# Missing packages end the run only if the build cannot do without them.
give_up() {
  echo "setup: $1 As root, run: apt-get install ${needed[*]} ${wanted[*]}" >&2
  exit $((${#needed[@]} > 0))
}

as_root=()
if ((EUID != 0)); then
  command -v sudo >/dev/null || give_up "packages are missing, and there is no sudo."
  as_root=(sudo)
fi
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)

"${apt[@]}" update || echo "setup: could not refresh the package lists; trying the old ones" >&2
chosen=("${needed[@]}")
for package in "${wanted[@]}"; do
  if apt-get -qq --simulate install "$package" &>/dev/null; then
    chosen+=("$package")
  else
    echo "setup: going on without $package, which this system does not offer" >&2
  fi
done
((${#chosen[@]} > 0)) || exit 0
echo "setup: installing ${chosen[*]}"
"${apt[@]}" install -y --no-install-recommends "${chosen[@]}" >/dev/null ||
  give_up "the installation failed."
