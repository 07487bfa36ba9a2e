#!/usr/bin/env bash
# Installs the linters and runs them all. Changes no source.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

# on_sources PATTERN COMMAND...: runs the command on the sources whose paths match.
on_sources() {
  find .ci .github deploy/debian docker base kernels engine server proto scripts tests -type f \
    -regextype posix-extended -regex "$1" -print0 | xargs -0 "${@:2}"
}

# Release 22 skips the libraries' headers, which makes it four times as fast.
tidy_release=22
install_packages "${server_packages[@]}" "${test_packages[@]}" clang-format-19 shellcheck
have clang-tidy-$tidy_release || apt-cache show clang-tidy-$tidy_release &>/dev/null || tidy_release=19
install_packages clang-tidy-$tidy_release clang-$tidy_release
tidy=("clang-tidy-$tidy_release" --quiet --config-file=.clang-tidy --extra-arg=-w
  --extra-arg=-fno-caret-diagnostics)

# compiled_units SUFFIXES: the translation units of the build, apart from those of other projects.
compiled_units() {
  sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' "$build/compile_commands.json" | grep -E "[.]($1)\$" |
    grep -v -e "^$build/proto/" -e /_deps/ -e /xgrammar.dir/ -e '\.pb\.cc$'
}

# tidy_with_header NAME: lints the units on standard input, with lint/NAME.h precompiled. Clang
# accepts that header only with the optimization and OpenMP settings for which it was made.
tidy_with_header() {
  local header=$build/lint-$1.pch verdict=0
  "clang++-$tidy_release" -std=c++20 -O2 -DNDEBUG -DFMT_SHARED -w -fpch-instantiate-templates \
    -x c++-header "scripts/lint/$1.h" -o "$header" &&
    xargs -d '\n' -n 1 -P "$(job_count)" "${tidy[@]}" -p "$build" \
      --extra-arg={-O2,-fno-openmp-simd,-include-pch,"$header"} || verdict=1
  rm -f "$header"
  return $verdict
}

tidy_cxx() {
  local units verdict=0
  units=$(compiled_units 'cxx|cc')
  grep -vF "$build/tests/unit/" <<<"$units" | tidy_with_header libraries || verdict=1
  grep -F "$build/tests/unit/" <<<"$units" | tidy_with_header test_libraries || verdict=1
  return $verdict
}

# Clang does not take nvcc's flags, so it gets its own. sm_80 enables the tensor-core code, and the
# macro enables Hopper's. lint/clang_cuda has the declarations that Clang needs to parse CUDA 13.
tidy_cuda() {
  local toolkit
  toolkit=$(dirname "$(dirname "$(realpath "$(cached CMAKE_CUDA_COMPILER)")")")
  local flags=(-x cuda -std=c++20 --cuda-device-only --cuda-gpu-arch=sm_80 -nocudalib -I "$root"
    "--cuda-path=$toolkit" -isystem "$toolkit/include/cccl"
    -idirafter scripts/lint/clang_cuda -include nvcc_builtins.h -D__CUDA_ARCH_FEAT_SM90_ALL)
  compiled_units cu | xargs -d '\n' -I {} -P "$(job_count)" "${tidy[@]}" {} -- "${flags[@]}"
}

lock_build_folder
install_requirements "$root/scripts/lint/requirements.txt"
provide_tool actionlint
configure test
# clang-tidy reads the generated headers.
compile spillway_proto
unlock_build_folder

cd "$root"
check layers "$venv/bin/python" scripts/lint/check_layers.py .
check clang-format on_sources '.*\.(h|cc|cuh|cu|proto)' clang-format-19 --dry-run --Werror
check shellcheck on_sources '(docker|scripts)/[^/]*\.sh|deploy/debian/.*|\.ci/run' shellcheck --check-sourced
if have actionlint; then
  check actionlint on_sources '\.github/workflows/.*\.yml' actionlint
else
  skip actionlint "it is not installed, and no conda client could fetch it"
fi
check ruff-check on_sources '.*\.py' "$venv/bin/ruff" check
check ruff-format on_sources '.*\.py' "$venv/bin/ruff" format --check
check mypy on_sources 'scripts/.*\.py' "$venv/bin/mypy"
check clang-tidy tidy_cxx
if [[ $(cached SPILLWAY_CUDA) == ON ]]; then
  check clang-tidy-cuda tidy_cuda
else
  skip clang-tidy-cuda "this build has no CUDA compiler"
fi
report_checks
