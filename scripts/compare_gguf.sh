#!/usr/bin/env bash
# Checks real GGUF files against llama.cpp; see --help. SPILLWAY names the binary, and LLAMA_CPP_BIN
# the folder of llama.cpp's tools. Without them the first is built, and the second is taken from
# PATH or from conda-forge.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

python=python3
if [[ " $* " != *" --help "* && " $* " != *" -h "* ]]; then
  if [[ ! ${LLAMA_CPP_BIN:-} ]]; then
    PATH=$PATH:$build/tools/llama-perplexity/bin
    provide_tool llama-perplexity 'llama.cpp=*=cpu*'
    have llama-perplexity || die "llama.cpp is missing; set LLAMA_CPP_BIN to the folder of its" \
      "tools, or install micromamba, mamba or conda, with which this script fetches them"
    LLAMA_CPP_BIN=$(dirname -- "$(type -P llama-perplexity)")
  fi
  # llama.cpp's converter needs torch and transformers, which the tests have too.
  install_packages python3-venv
  install_requirements "$root/tests/requirements.txt"
  python=$venv/bin/python
fi

LLAMA_CPP_BIN=${LLAMA_CPP_BIN:-} PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} BUILD_DIR=$build \
  exec "$python" -B -m scripts.compare_gguf "$@"
