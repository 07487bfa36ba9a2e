#!/usr/bin/env bash
# usage: sanitize.sh address|thread [pytest arguments]. Runs the tests under ASan and UBSan, or
# those of the threaded layers under TSan.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

kind=${1:-}
flags=(-O1 -gline-tables-only -Wno-deprecated-declarations)
case $kind in
  address)
    flags+=('-fsanitize=address,undefined' -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
    suites=(all)
    ;;
  thread)
    # TSan cannot follow the locks inside gRPC, so only programs without it are run.
    flags+=(-fsanitize=thread)
    suites=(batcher_test service_test experts_test)
    ;;
  *) die "say address or thread" ;;
esac
work=$build/sanitize-$kind
reports=$work/reports

# A server that a test has started reports here too, whether or not the test notices.
no_reports() {
  compgen -G "$reports/*" >/dev/null || return 0
  head -n 60 "$reports"/* >&2
  return 1
}

install_packages "${server_packages[@]}" "${test_packages[@]}" clang-19 libclang-rt-19-dev llvm-19
lock_build_folder
install_requirements "$root/tests/requirements.txt"
install_requirements "$root/tests/parity/quantize/readers.txt"
unlock_build_folder
build=$work lock_build_folder
quietly system_cmake -S "$root" -B "$work" -G Ninja -DSPILLWAY_CUDA=OFF -DCMAKE_BUILD_TYPE=Sanitize \
  -DCMAKE_CXX_COMPILER=clang++-19 "-DCMAKE_CXX_FLAGS_SANITIZE=${flags[*]}" || die "CMake failed; see above"
build=$work compile "${suites[@]}"
unlock_build_folder # the packaging tests build there too

rm -rf "$reports" && mkdir "$reports"
export ASAN_OPTIONS="log_path='$reports/asan':allocator_may_return_null=1"
export UBSAN_OPTIONS="log_path='$reports/ubsan':print_stacktrace=1"
export TSAN_OPTIONS="log_path='$reports/tsan'"
cd "$root"
if [[ $kind == thread ]]; then
  for suite in "${suites[@]}"; do check "$suite" "$work/tests/$suite" --gtest_brief=1; done
else
  check ctest ctest --test-dir "$work" --parallel "$(job_count)" --output-on-failure \
    --no-tests=error --timeout 1800
  check pytest env SPILLWAY="$(build=$work spillway_command)" TEXT_PROBE="$work/tests/text_probe" \
    "$venv/bin/python" -m pytest "${@:2}"
fi
check reports no_reports
report_checks
