#!/usr/bin/env bash
# Runs tests on the CPU under the sanitizers, and fails on any report.
#
#   sanitize.sh unit                        all but the slowest C++ tests, under ASan and UBSan
#   sanitize.sh address [pytest arguments]  the C++ and Python tests under Clang's ASan and UBSan
#   sanitize.sh thread                      the C++ tests of the threaded layers under Clang's TSan

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

mode=${1:-}
packages=("${server_packages[@]}" "${test_packages[@]}")
settings=()

use_clang() {
  packages+=(clang-19 libclang-rt-19-dev llvm-19)
  settings+=(-DCMAKE_CXX_COMPILER=clang++-19
    "-DCMAKE_CXX_FLAGS_SANITIZE=-O1 -gline-tables-only -Wno-deprecated-declarations $*")
}

case $mode in
  unit)
    # This mode shares the ordinary build's folder; see cmake/sanitized_tests.cmake.
    targets=(sanitized_tests)
    ;;
  address)
    use_clang -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS
    targets=(all)
    ;;
  thread)
    # TSan cannot follow the locks inside gRPC, so only programs without it are run.
    use_clang -fsanitize=thread
    targets=(batcher_test service_test experts_test)
    ;;
  *) die "say unit, address or thread" ;;
esac
work=$build/sanitize-$mode
[[ $mode != unit ]] || work=$build/tests/sanitized
reports=$work/reports

# A server that a test has started reports here too, whether or not the test notices.
no_reports() {
  compgen -G "$reports/*" >/dev/null || return 0
  head -n 60 "$reports"/* >&2
  return 1
}

# Sanitized layers run about ten times slower. These tests would take minutes, pass the grammars' own
# time limits, or repeat others with an instruction set whose kernels are not sanitized.
too_slow='Engines/Property.*:Tokenizer.EncodesAMegabyte*'
too_slow+=':ChatTemplateLimits.StopEndlessLoops:ChatTemplateLimits.AllowChains*'
too_slow+=':GrammarCompiler.FollowsALongChainOfReferences:GrammarCompiler.RandomSchemas*'
too_slow+=':GrammarCursor.SchemasAdmitWhatTheyShould:Pattern.MatchesWhatPosixMatches:Pattern.NumberBounds*'
too_slow+=':Devices/EngineTest.*/reference:*/cpu_portable*:*/cpu_best:*/cpu_*vnni*'

# run_in_shards PROGRAM: a sanitized process is slow to start and to end, so there is one for each
# core, where ctest would start one for each test.
run_in_shards() {
  local shards shard pids=() failed=0
  shards=$(job_count)
  for ((shard = 0; shard < shards; shard++)); do
    GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard \
      quietly timeout --foreground 1800 "$work/$1" --gtest_brief=1 "--gtest_filter=-$too_slow" &
    pids+=($!)
  done
  for shard in "${pids[@]}"; do wait "$shard" || failed=1; done
  return $failed
}

install_packages "${packages[@]}"
if [[ $mode == address ]]; then
  lock_build_folder
  install_test_requirements
  unlock_build_folder
fi
if [[ $mode == unit ]]; then
  lock_build_folder
  configure test
  compile "${targets[@]}"
else
  build=$work lock_build_folder
  quietly system_cmake -S "$root" -B "$work" -G Ninja -DSPILLWAY_CUDA=OFF -DCMAKE_BUILD_TYPE=Sanitize \
    "${settings[@]}" || die "CMake failed; see above"
  build=$work compile "${targets[@]}"
fi
unlock_build_folder # the packaging tests build there too

rm -rf "$reports" && mkdir "$reports"
export ASAN_OPTIONS="log_path='$reports/asan':allocator_may_return_null=1"
export UBSAN_OPTIONS="log_path='$reports/ubsan':print_stacktrace=1"
export TSAN_OPTIONS="log_path='$reports/tsan'"
cd "$root"
case $mode in
  unit)
    programs=$(grep . "$work/programs.txt") || die "the build has no test programs"
    for program in $programs; do check "$program" run_in_shards "$program"; done
    skip "the slowest C++ tests under the sanitizers" "scripts/sanitize.sh address runs them"
    ;;
  address)
    check ctest ctest --test-dir "$work" --parallel "$(job_count)" --output-on-failure \
      --no-tests=error --timeout 1800
    check pytest env SPILLWAY="$(build=$work spillway_command)" TEXT_PROBE="$work/tests/text_probe" \
      "$venv/bin/python" -m pytest "${@:2}"
    ;;
  thread)
    for program in "${targets[@]}"; do check "$program" "$work/tests/$program" --gtest_brief=1; done
    ;;
esac
check reports no_reports
report_checks
