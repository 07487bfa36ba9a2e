#!/usr/bin/env bash
# Compiles the most demanding users of the CUDA headers with the oldest toolkit that is supported.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

release=12.0
toolkit=$build/tools/cuda-$release
if [[ ! $(conda_client) ]]; then
  skip "the check with CUDA $release" "it needs micromamba, mamba or conda"
  exit
fi
if (($(g++ -dumpversion | cut -d. -f1) > 12)); then
  install_packages g++-12
  export NVCC_PREPEND_FLAGS="-ccbin g++-12" # the newest that this toolkit accepts
fi
install_packages "${server_packages[@]}"
mkdir -p "$build/tools"
fetch_conda_toolkit $release "$toolkit" || die "cannot fetch it; check the network"

# try_kernels ARCHITECTURE FILE: the compiler and the assembler read every instantiation, and reject
# any construct or instruction that they lack. Optimizing is what takes the time, so machine code is
# made only for the first and the last kernel.
try_kernels() {
  local work entries
  work=$(mktemp -d -p "$scratch") || return
  compile_kernels "$nvcc" "$1" "$2" -Xcicc -O0 -Xcompiler -Wno-psabi --keep --keep-dir "$work" \
    -include "$scratch/empty_kernel.cuh" --entries EmptyKernel || return
  entries=$(sed -n 's/.*[.]entry \(_Z[^(]*\)(.*/\1/p' "$work"/*.ptx | sed -n '1p;$p' | paste -sd,)
  [[ $entries ]] || die "$2 has no kernels for sm_$1"
  "$toolkit/bin/ptxas" "--gpu-name=sm_$1" "--entry=$entries" -o /dev/null "$work"/*.ptx
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
echo 'extern "C" __global__ void EmptyKernel() {}' >"$scratch/empty_kernel.cuh"

cd "$root/kernels/cuda"
nvcc=$toolkit/bin/nvcc
check headers probe_nvcc "$nvcc" 90
check host-code g++ -std=c++20 -fsyntax-only -I "$root" -isystem "$toolkit"/targets/*/include \
  -x c++ - < <(find . -name '*.cc' ! -name unavailable.cc -printf '#include "kernels/cuda/%P"\n')
# Between them, these have the deepest templates, and the instructions of every tier.
for target in 90a:matmul/hopper/sm90_matmul.cu 90:matmul/few_rows/few_rows_matmul.cu \
  75:matmul/tiled/sm75_matmul.cu 89:attention/prefill_attention.cu; do
  check "${target#*:}" try_kernels "${target%%:*}" "${target#*:}"
done
report_checks
