#!/usr/bin/env bash
# Installs what is missing and builds build/spillway. docs/building.md lists the settings.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

build_server build
say "built $build/spillway"
