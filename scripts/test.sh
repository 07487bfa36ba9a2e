#!/usr/bin/env bash
# Installs what is missing, builds everything, and runs all tests. Arguments go to pytest, except
# --build-only, which stops before the tests.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

# The tests that use one of these tools are skipped where it cannot be had.
install_test_tools() {
  install_test_requirements
  provide_tool grpcurl
  provide_tool docker-compose
  provide_tool helm kubernetes-helm
}

install_packages "${server_packages[@]}" "${test_packages[@]}" "${bundle_packages[@]}" "${deb_packages[@]}"
lock_build_folder
configure test
# These installs mostly wait for the network and the disk, so they run beside the compilers.
install_test_tools &
installer=$!
compile all
wait $installer || exit
unlock_build_folder
[[ ${1:-} != --build-only ]] || exit 0
[[ $(cached SPILLWAY_CUDA) == ON ]] || skip "compiling kernels/cuda" "this build has no CUDA compiler"

cd "$root"
rm -f "$build"/{ctest,pytest}.xml
check ctest ctest --test-dir "$build" --parallel "$(job_count)" --output-on-failure \
  --no-tests=error --timeout 600 --output-junit "$build/ctest.xml"
check pytest env -u SKIP_LOG SPILLWAY="$(spillway_command)" TEXT_PROBE="$build/tests/text_probe" \
  "$venv/bin/python" -m pytest --junitxml "$build/pytest.xml" "$@"
while read -r count _; do
  skip "$count of the C++ tests" "they need a GPU or an instruction set that is absent, or do not apply"
done < <(junit_skips "$build/ctest.xml")
while read -r count reason; do
  skip "$count of the Python tests" "$reason"
done < <(junit_skips "$build/pytest.xml")
report_checks
