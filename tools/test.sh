#!/usr/bin/env bash
# Installs what is missing, builds Tutti and runs its tests.
#
#   tools/test.sh [release|debug|asan|tsan] [CTEST_OPTION...]     as in: tools/test.sh asan -R shm
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

preset=release
if [[ ${1:--} != -* ]]; then
  preset=$1
  shift
fi

case $preset in
  asan | tsan) tools/setup.sh ci ;;
  *) tools/setup.sh test ;;
esac
build "$preset"
ctest --preset "$preset" --parallel "$((jobs > 4 ? jobs / 2 : 2))" "$@"
