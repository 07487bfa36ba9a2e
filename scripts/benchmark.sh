#!/usr/bin/env bash
# Measures the models, formats and kernel tiers of docs/performance.md; see --help. SPILLWAY names
# the binary, such as a bundle's. Without it the server is built first.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

have python3 || install_packages python3
# -S keeps out installed packages, one of which might be called "scripts" too.
PYTHONPATH=$root BUILD_DIR=$build exec python3 -S -B -m scripts.benchmark "$@"
