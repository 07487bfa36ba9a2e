#!/usr/bin/env bash
# Installs what is missing, builds everything, and runs all tests. Arguments go to pytest.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

# provide_tool PROGRAM [PACKAGE]: for what Debian lacks, or has too old. The tests that use a tool are
# skipped where it cannot be had.
provide_tool() {
  local folder=$build/tools/$1
  PATH=$PATH:$folder/bin
  if have "$1" || ! have micromamba; then return; fi
  say "installing $1 from conda-forge"
  quietly micromamba create -y -p "$folder" --override-channels -c conda-forge "${2:-$1}" ||
    say "going on without $1"
}

install_packages "${server_packages[@]}" "${test_packages[@]}" "${bundle_packages[@]}" "${deb_packages[@]}"
lock_build_folder
install_requirements "$root/tests/requirements.txt"
install_requirements "$root/tests/parity/quantize/readers.txt"
provide_tool grpcurl
provide_tool docker-compose
provide_tool helm kubernetes-helm
configure test
compile all
unlock_build_folder

cd "$root"
check ctest ctest --test-dir "$build" --parallel "$(job_count)" --output-on-failure \
  --no-tests=error --timeout 600
check pytest env SPILLWAY="$(spillway_command)" TEXT_PROBE="$build/tests/text_probe" \
  "$venv/bin/python" -m pytest "$@"
report_checks
