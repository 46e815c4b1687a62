#!/usr/bin/env bash
# Starts a program of a pack. Each program's path in a build folder is a link to this file, beside:
#
#   bin/        the programs
#   loaders/    links to the loader, so that a process has its program's name
#   lib/glibc/  the C library, its loader and its version
#   lib/gcc/    the C++ library
#   lib/other/  all else that they link
#
# NVIDIA's driver shares the process, and may need a glibc as new as the machine's. The programs
# need one as new as the pack's. So the newer of the two is taken.
set -euo pipefail

root=$(dirname "$(realpath "$0")")
program=$root/bin/${0##*/}
others=$root/lib/other${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# Both read "glibc 2.36". A machine with another C library has no version.
packed=$(<"$root/lib/glibc/version")
installed=$(getconf GNU_LIBC_VERSION 2>/dev/null) || installed='glibc 2.0'
minor() { [[ $1 =~ \.([0-9]+) ]] && echo "${BASH_REMATCH[1]}"; }
if (($(minor "$installed") <= $(minor "$packed"))); then
  # Not through LD_LIBRARY_PATH, which would give this glibc to the machine's own programs too.
  exec "$root/loaders/${0##*/}" --library-path "$root/lib/glibc:$root/lib/gcc:$others" \
    "$program" "$@"
fi

# Likewise, the machine's C++ library is taken if the programs can run with it.
if [[ $(LD_LIBRARY_PATH=$others LD_TRACE_LOADED_OBJECTS=1 "$program" 2>&1) == *'not found'* ]]; then
  others=$root/lib/gcc:$others
fi
LD_LIBRARY_PATH=$others exec "$program" "$@"
