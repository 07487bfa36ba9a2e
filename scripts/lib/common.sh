# shellcheck shell=bash
# Sourced first by every script. Nothing here changes the working directory.

set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)
build=$(realpath -m -- "${BUILD_DIR:-$root/build}")

say() { printf 'spillway: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  printf '%s\n' "$output" >&2
  return 1
}

# Tests read SPILLWAY as a command line, so a path with spaces needs them escaped.
spillway_command() { echo "${build// /\\ }/spillway"; }

source "$root/scripts/lib/checks.sh"
source "$root/scripts/lib/packages.sh"
source "$root/scripts/lib/jobs.sh"
source "$root/scripts/lib/cuda.sh"
source "$root/scripts/lib/cmake.sh"
