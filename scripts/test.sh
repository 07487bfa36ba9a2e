#!/usr/bin/env bash
# Installs what is missing, builds everything, and runs all tests. Arguments go to pytest.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

# Debian does not package grpcurl. The tests that use it are skipped where it cannot be had.
provide_grpcurl() {
  PATH=$PATH:$build/grpcurl/bin
  if have grpcurl || ! have micromamba; then return; fi
  say "installing grpcurl from conda-forge"
  quietly micromamba create -y -p "$build/grpcurl" --override-channels -c conda-forge grpcurl ||
    say "going on without grpcurl"
}

install_packages "${server_packages[@]}" "${test_packages[@]}"
lock_build_folder
install_requirements "$root/tests/requirements.txt"
provide_grpcurl
configure test
compile all
unlock_build_folder

cd "$root"
check ctest ctest --test-dir "$build" --parallel "$(job_count)" --output-on-failure \
  --no-tests=error --timeout 600
check pytest env SPILLWAY="$(spillway_command)" TEXT_PROBE="$build/tests/text_probe" \
  "$venv/bin/python" -m pytest "$@"
report_checks
