#!/usr/bin/env bash
# build-with-cuda.sh MAJOR: makes build/bundle with the toolkit in /usr/local/cuda, and puts that
# toolkit's cuBLAS in build/cublas.

source "$(dirname -- "${BASH_SOURCE[0]}")/../scripts/lib/common.sh"

major=$1
export CUDACXX=/usr/local/cuda/bin/nvcc

# bundle.sh would go on for the CPU alone, and the image would look whole.
mkdir -p "$build/cublas"
nvcc_suits "$CUDACXX" || die "$CUDACXX is missing or does not work: $(cat "$build/nvcc-probe.log" 2>&1)"
cp --dereference /usr/local/cuda/lib64/libcublas{,Lt}.so."$major" "$build/cublas"
"$root/scripts/bundle.sh"
