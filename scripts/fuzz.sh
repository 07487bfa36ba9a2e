#!/usr/bin/env bash
# usage: fuzz.sh [SECONDS]. Fuzzes each file reader for that long, with ASan and UBSan.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

seconds=${1:-60}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "$seconds is no duration; give a whole number of seconds"
work=$build/fuzz
readers=(safetensors torch config tokenizer)
flags=(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS '-fsanitize=fuzzer-no-link,address,undefined'
  -fno-sanitize-recover=all -Wno-deprecated-declarations)

# fuzz READER: the corpus grows from run to run.
fuzz() {
  "$work/tests/fuzz_readers" "--reader=$1" "-max_total_time=$seconds" -max_len=8192 -timeout=20 \
    "-dict=$work/corpus/$1.dict" "-artifact_prefix=$work/$1-" "$work/corpus/$1" &>"$work/$1.log" ||
    touch "$work/$1.failed"
}

report() {
  if [[ -f $work/$1.failed ]]; then
    grep -v '^#[0-9]*\s*\(NEW\|REDUCE\)' "$work/$1.log" | tail -n 60 >&2
    return 1
  fi
  say "$(tail -n 1 "$work/$1.log")"
}

install_packages "${server_packages[@]}" "${test_packages[@]}" clang-19 libclang-rt-19-dev llvm-19
lock_build_folder
install_requirements "$root/tests/requirements.txt"
unlock_build_folder
build=$work lock_build_folder
quietly system_cmake -S "$root" -B "$work" -G Ninja -DSPILLWAY_CUDA=OFF -DCMAKE_BUILD_TYPE=Fuzz \
  -DCMAKE_CXX_COMPILER=clang++-19 "-DCMAKE_CXX_FLAGS_FUZZ=${flags[*]}" || die "CMake failed; see above"
build=$work compile fuzz_readers
(cd "$root" && quietly "$venv/bin/python" -B -m tests.fuzz.make_seeds "$work/corpus") ||
  die "cannot make the seeds; see above"

say "fuzzing ${readers[*]} for $seconds s; logs and failing inputs go to $work"
rm -f "$work"/*.failed
for reader in "${readers[@]}"; do fuzz "$reader" & done
wait
for reader in "${readers[@]}"; do check "$reader" report "$reader"; done
report_checks
