# shellcheck shell=bash
# Runs named checks, and ends a script with a summary of those that failed or were skipped.

failed_checks=()
skipped_checks=()

# check NAME COMMAND...: a failure is kept for report_checks, so that one run shows every fault.
check() {
  local name=$1 started=$SECONDS verdict=passed
  shift
  say "running $name"
  if ! "$@"; then
    verdict=FAILED
    failed_checks+=("$name")
  fi
  say "$name $verdict in $((SECONDS - started)) s"
}

# skip NAME REASON: a script that runs other scripts sets SKIP_LOG to a file, to collect their skips.
skip() {
  say "SKIPPING $1: $2"
  skipped_checks+=("$1: $2")
  [[ ! ${SKIP_LOG:-} ]] || echo "$1: $2" >>"$SKIP_LOG"
}

# Prints "COUNT REASON" for each reason for which a JUnit report has skipped tests.
junit_skips() {
  [[ -f $1 ]] || return 0
  { grep -o '<skipped [^>]*message="[^"]*' "$1" || true; } | sed 's/.*message="//' | sort | uniq -c
}

report_checks() {
  local skipped
  for skipped in "${skipped_checks[@]}"; do say "skipped $skipped"; done
  ((${#failed_checks[@]} == 0)) || die "failed: ${failed_checks[*]}"
  if ((${#skipped_checks[@]} == 0)); then
    say "all checks passed"
  else
    say "no check failed, but those listed above were skipped"
  fi
}
