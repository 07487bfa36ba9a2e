#!/usr/bin/env bash
# Installs the linters and runs them all. Changes no source.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

# on_sources PATTERN COMMAND...: runs the command on the sources whose paths match.
on_sources() {
  find .ci kernels engine server proto scripts tests -type f -regextype posix-extended -regex "$1" \
    -print0 | xargs -0 "${@:2}"
}

# Each unity file includes a whole layer, so the library headers are parsed once for it.
tidy_units() {
  sed -n 's/^ *"file": "\(.*\.\(cxx\|cc\)\)",\?$/\1/p' "$build/compile_commands.json" |
    grep -v -e "^$build/proto/" -e '\.pb\.cc$' |
    xargs -d '\n' -n 1 -P "$(job_count)" clang-tidy-19 --quiet --config-file=.clang-tidy -p "$build" \
      --extra-arg=-w --extra-arg=-fno-caret-diagnostics
}

install_packages "${server_packages[@]}" "${test_packages[@]}" clang-format-19 clang-tidy-19 shellcheck
lock_build_folder
install_requirements "$root/scripts/lint/requirements.txt"
configure test
# clang-tidy reads the generated headers.
compile spillway_proto
unlock_build_folder

cd "$root"
check layers "$venv/bin/python" scripts/lint/check_layers.py .
check clang-format on_sources '.*\.(h|cc|cuh|cu|proto)' clang-format-19 --dry-run --Werror
check shellcheck on_sources 'scripts/[^/]*\.sh|\.ci/run' shellcheck --check-sourced
check ruff-check on_sources '.*\.py' "$venv/bin/ruff" check
check ruff-format on_sources '.*\.py' "$venv/bin/ruff" format --check
check mypy on_sources 'scripts/.*\.py' "$venv/bin/mypy"
check clang-tidy tidy_units
report_checks
