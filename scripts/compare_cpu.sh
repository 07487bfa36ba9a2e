#!/usr/bin/env bash
# Measures the CPU's speed beside llama.cpp's; see --help. SPILLWAY names the binary, and
# LLAMA_BATCHED_BENCH llama.cpp's. Without them the first is built, and the second is taken from
# PATH or from conda-forge. With both, nothing is installed.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

fetch_llama_cpp() {
  local client
  [[ ! -f $build/llama.cpp/.whole ]] || return 0
  client=$(conda_client)
  [[ $client ]] || die "llama.cpp is missing; set LLAMA_BATCHED_BENCH to its llama-batched-bench," \
    "or install micromamba, mamba or conda, with which this script fetches it"
  say "fetching conda-forge's llama.cpp into $build/llama.cpp"
  rm -rf "$build/llama.cpp"
  quietly "$client" create --yes --prefix "$build/llama.cpp" --override-channels \
    --channel conda-forge 'llama.cpp=*=cpu*' </dev/null ||
    die "cannot fetch it; check the network, or set LLAMA_BATCHED_BENCH"
  touch "$build/llama.cpp/.whole"
}

peer=${LLAMA_BATCHED_BENCH:-$(type -P llama-batched-bench || true)}
if [[ ! $peer && " $* " != *" --help "* && " $* " != *" -h "* ]]; then
  fetch_llama_cpp
  peer=$build/llama.cpp/bin/llama-batched-bench
fi

LLAMA_BATCHED_BENCH=$peer PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} BUILD_DIR=$build \
  exec python3 -B -m scripts.compare_cpu "$@"
