#!/usr/bin/env bash
# Installs what is missing, builds for this machine, and runs `spillway serve` with the given flags.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

build_server serve
exec "$build/spillway" serve "$@"
