#!/usr/bin/env bash
# Keeps a server of its own under mixed load, and audits it; see --help. SPILLWAY names the binary.
# Without it the server is built first. With it, and a python3 that imports grpcio and protobuf,
# nothing is installed.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

python=python3
if ! python3 -B -c 'import grpc, google.protobuf' 2>/dev/null; then
  install_packages python3-venv
  pip_install --constraint "$root/tests/requirements.txt" grpcio protobuf ||
    die "cannot install grpcio and protobuf; put them on PYTHONPATH"
  python=$venv/bin/python
fi

if [[ ! ${SPILLWAY:-} && " $* " != *" --help "* && " $* " != *" -h "* ]]; then build_server serve; fi

SPILLWAY=${SPILLWAY:-$(spillway_command)} PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} \
  exec "$python" -B -m scripts.soak "$@"
