#!/usr/bin/env bash
# Measures each quantization method's quality, beside the hqq package and GPTQModel; see --help.
# SPILLWAY names the binary, and REFERENCE_PYTHON a Python that has the packages of
# scripts/compare_quantizers/requirements.txt. Without them the first is built, and the second made.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

python=${REFERENCE_PYTHON:-python3}
if [[ ! ${REFERENCE_PYTHON:-} && " $* " != *" --help "* && " $* " != *" -h "* ]]; then
  # Not the tests' environment: transformers behaves differently once these packages are there.
  venv=$build/reference-venv
  install_packages python3-venv
  install_requirements "$root/scripts/compare_quantizers/requirements.txt"
  python=$venv/bin/python
fi

PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} BUILD_DIR=$build \
  exec "$python" -B -m scripts.compare_quantizers "$@"
