#!/usr/bin/env bash
# usage: fuzz.sh [SECONDS [TARGET...]]. Fuzzes each target for that long, with ASan and UBSan.
#
# The targets safetensors, torch (ZIP and pickle), gguf, config and tokenizer are the file readers.
# template is the Jinja parser and renderer, and request is the request parsers. reply is the parsers
# of reasoning and tool calls, which must give the same parts however the text is split.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

seconds=${1:-60}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "$seconds is no duration; give a whole number of seconds"
work=$build/fuzz
known=(safetensors torch gguf config tokenizer template reply request)
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=("${known[@]}")
flags=(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS '-fsanitize=fuzzer-no-link,address,undefined'
  -fno-sanitize-recover=all -Wno-deprecated-declarations)

program_of() {
  case $1 in
    safetensors | torch | config | tokenizer) echo fuzz_readers ;;
    gguf) echo fuzz_gguf ;;
    template) echo fuzz_templates ;;
    reply) echo fuzz_replies ;;
    request) echo fuzz_requests ;;
    *) die "there is no target called $1; choose from: ${known[*]}" ;;
  esac
}

# fuzz TARGET: the corpus grows from run to run. Only fuzz_readers heeds --reader. Under ASan a
# template that loops takes about 10 s to reach its limit on steps, which is no fault.
fuzz() {
  "$work/tests/$(program_of "$1")" "--reader=$1" "-max_total_time=$seconds" \
    -max_len=8192 -timeout=60 "-dict=$work/corpus/$1.dict" "-artifact_prefix=$work/$1-" \
    "$work/corpus/$1" &>"$work/$1.log" || touch "$work/$1.failed"
}

report() {
  if [[ -f $work/$1.failed ]]; then
    grep -v '^#[0-9]*\s*\(NEW\|REDUCE\)' "$work/$1.log" | tail -n 60 >&2
    return 1
  fi
  say "$(tail -n 1 "$work/$1.log")"
}

programs=()
for target in "${targets[@]}"; do programs+=("$(program_of "$target")"); done

install_packages "${server_packages[@]}" "${test_packages[@]}" clang-19 libclang-rt-19-dev llvm-19
lock_build_folder
install_requirements "$root/tests/requirements.txt"
unlock_build_folder
build=$work lock_build_folder
quietly system_cmake -S "$root" -B "$work" -G Ninja -DSPILLWAY_CUDA=OFF -DCMAKE_BUILD_TYPE=Fuzz \
  -DCMAKE_CXX_COMPILER=clang++-19 "-DCMAKE_CXX_FLAGS_FUZZ=${flags[*]}" || die "CMake failed; see above"
build=$work compile "${programs[@]}"
(cd "$root" && quietly "$venv/bin/python" -B -m tests.tools.fuzz.make_seeds "$work/corpus") ||
  die "cannot make the seeds; see above"

say "fuzzing ${targets[*]} for $seconds s each; logs and failing inputs go to $work"
rm -f "$work"/*.failed
for target in "${targets[@]}"; do
  # Each has a core to itself, so that its seconds count in full.
  while (($(jobs -rp | wc -l) >= $(job_count))); do wait -n; done
  fuzz "$target" &
done
wait
for target in "${targets[@]}"; do check "$target" report "$target"; done
report_checks
