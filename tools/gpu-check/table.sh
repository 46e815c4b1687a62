# shellcheck shell=bash disable=SC2154
# Runs the checks of tools/gpu-check.sh against one deadline, and keeps their table.

readonly skipped=77
readonly columns='%-46s %-9s %6s  %s'
rows=()
failures=0

# Leaves 20 of the 480 seconds for unpacking, and for a command that has to be killed.
start_clock() { deadline=$((SECONDS + 460)); }

# timed SECONDS COMMAND...: stops the command at its own limit, or at the script's.
timed() {
  local limit=$1 left=$((deadline - SECONDS))
  shift
  ((left > 0)) || return 124
  timeout --kill-after=5 $((limit < left ? limit : left)) "$@"
}

# check TITLE FUNCTION [ARGUMENT...]: the function prints its detail, and writes the rest to $log.
check() {
  local title=$1 start=$SECONDS status=0 verdict=passed detail='no GPU'
  shift
  [[ -z $only || $title =~ $only ]] || return 0
  log=$logs/${title//[^a-zA-Z0-9]/_}.log
  : >"$log"
  if ((gpus == 0)); then status=$skipped; else detail=$("$@") || status=$?; fi
  if ((status == skipped)); then
    verdict=skipped
  elif ((status != 0)); then
    verdict=FAILED
    # What NVIDIA does not support may fail through no fault of Tutti's.
    [[ $title == *'(unsupported)' ]] || failures=$((failures + 1))
    ((status != 124 && status != 137)) || detail='out of time'
    detail="${detail:+$detail; }see $log"
  elif $simulated; then
    verdict=simulated
  fi
  # shellcheck disable=SC2059
  rows+=("$(printf "$columns" "$title" "$verdict" "$((SECONDS - start)) s" "$detail")")
}

skip() {
  echo "$1"
  return $skipped
}

print_table() {
  # shellcheck disable=SC2059
  printf "$columns\n" check result time detail
  printf '%s\n' "${rows[@]}"
}
