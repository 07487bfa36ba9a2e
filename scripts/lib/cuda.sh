# shellcheck shell=bash
# Chooses a CUDA compiler and the architectures to compile for.

oldest_capability=60
# CUDA 13 dropped the cards below this one.
oldest_wheel_capability=75
# PyPI has nvcc from this release on. Its wheels for CUDA 12 hold only the assembler.
first_wheel_major=13

# The compute capability of each card, written like 89.
card_capabilities() {
  have nvidia-smi || return 0
  local answer
  if answer=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>&1); then
    sed -n 's/^\([0-9]*\)\.\([0-9]\)$/\1\2/p' <<<"$answer" | sort -nu
  else
    say "nvidia-smi fails, so no GPU is assumed: ${answer%%$'\n'*}"
  fi
}

dotted() { echo "${1%?}.${1: -1}"; }

# The newest CUDA release that the driver runs, written like 13.0.
driver_release() { nvidia-smi | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\.[0-9]*\).*/\1/p'; }

# architectures_for NVCC CAPABILITY...: machine code for the cards that the compiler knows, and PTX,
# which the driver compiles, for newer ones.
architectures_for() {
  local known capability candidate best targets=()
  known=$("$1" --list-gpu-arch | sed -n 's/^compute_\([0-9]*\)$/\1/p' | sort -n)
  for capability in "${@:2}"; do
    best=0
    for candidate in $known; do ((candidate > capability)) || best=$candidate; done
    if ((best == capability)); then
      targets+=("$best-real")
    elif ((best >= oldest_capability)); then
      targets+=("$best-virtual")
    fi
  done
  (IFS=';' && echo "${targets[*]}")
}

# compile_kernels NVCC ARCHITECTURE ARGUMENT...: as the build would, but keeps nothing.
compile_kernels() {
  "$1" -std=c++20 --expt-relaxed-constexpr -I "$root" -isystem "$root/cmake/glibc_for_cuda" \
    "-gencode=arch=compute_$2,code=sm_$2" -x cu -c -o /dev/null "${@:3}"
}

# probe_nvcc NVCC [CAPABILITY]: a toolkit may fail on any of the kernels' headers, or on the system
# headers that they include, so it is tried on all of them.
probe_nvcc() {
  local architecture header headers=()
  architecture=$(architectures_for "$1" "${2:-90}")
  while read -r header; do headers+=(-include "$header"); done < <(find "$root/kernels/cuda" -name '*.cuh')
  compile_kernels "$1" "${architecture%-*}" "${headers[@]}" "$root/cmake/nvcc_probe.cu"
}

# nvcc_suits NVCC [DRIVER_RELEASE CAPABILITY]: a driver runs machine code from any release of its
# own major version, or an older one.
nvcc_suits() {
  local nvcc=$1 driver=${2:-} capability=${3:-} major
  [[ -x $nvcc ]] || return
  major=$("$nvcc" --version | sed -n 's/.*release \([0-9]*\)\..*/\1/p')
  if [[ $driver ]] && ((major > ${driver%.*})); then
    say "passing over $nvcc: it is CUDA $major, and the driver runs $driver at most"
    return 1
  fi
  if [[ $capability && ! $(architectures_for "$nvcc" "$capability") ]]; then
    say "passing over $nvcc: CUDA $major cannot target the GPU of compute capability $(dotted "$capability")"
    return 1
  fi
  [[ $nvcc != "$(cached CMAKE_CUDA_COMPILER)" ]] || return 0
  if ! probe_nvcc "$nvcc" "$capability" &>"$build/nvcc-probe.log"; then
    say "passing over $nvcc: it cannot compile the kernels on this system; see $build/nvcc-probe.log"
    return 1
  fi
}

wheel_nvcc() { compgen -G "$build/cuda/nvidia/cu*/bin/nvcc" || true; }

conda_nvcc() { [[ ! -f $build/cuda12/.whole ]] || echo "$build/cuda12/bin/nvcc"; }

# find_nvcc [DRIVER_RELEASE CAPABILITY]: prints the first compiler that suits, if any does.
find_nvcc() {
  local nvcc
  while read -r nvcc; do
    if nvcc_suits "$nvcc" "$@"; then
      echo "$nvcc"
      return
    fi
  done < <(printf '%s\n' "${CUDACXX:-}" "$(cached CMAKE_CUDA_COMPILER)" "$(command -v nvcc)" \
    "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" "$(wheel_nvcc)" "$(conda_nvcc)" | awk '!seen[$0]++')
}

# fetch_nvcc RELEASE: installs NVIDIA's wheels from PyPI, in that release or an older one.
fetch_nvcc() {
  local driver=$1 nvcc
  say "fetching NVIDIA's compiler for CUDA $driver into $build/cuda"
  install_packages python3-venv
  # The folder is renamed only once it is complete, so an interrupted fetch is never used.
  rm -rf "$build/cuda" "$build/cuda.partial"
  pip_install --target "$build/cuda.partial" \
    "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]>=$first_wheel_major,<${driver%.*}.$((${driver#*.} + 1))" ||
    die "cannot fetch it; check the network, or set CUDACXX=none to build for the CPU alone"
  mv "$build/cuda.partial" "$build/cuda"
  nvcc=$(wheel_nvcc)
  # nvcc and CMake look for the libraries where an installed toolkit has them.
  ln -sfn lib "${nvcc%/bin/nvcc}/lib64"
}

# require_nvcc RELEASE: for a machine without a GPU, whose build must not fall back to the CPU.
require_nvcc() {
  install_packages "${server_packages[@]}"
  mkdir -p "$build"
  [[ $(find_nvcc) ]] || fetch_nvcc "$1"
  [[ $(find_nvcc) ]] || die "the compiler for CUDA $1 does not work here"
}

# fetch_conda_toolkit RELEASE FOLDER
fetch_conda_toolkit() {
  [[ ! -f $2/.whole ]] || return 0
  say "fetching conda-forge's compiler for CUDA $1 into $2"
  rm -rf "$2"
  # cuda-nvcc would add a C++ compiler and a C library, which the system's packages do not match.
  conda_install "$2" "cuda-version=$1" cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static || return
  # A conda environment cannot be renamed, so a file marks it as complete.
  touch "$2/.whole"
}

# provide_nvcc DRIVER_RELEASE CAPABILITY: sets `nvcc`, empty if none suits or can be fetched.
provide_nvcc() {
  local driver=$1 capability=$2
  nvcc=$(find_nvcc "$driver" "$capability")
  [[ ! $nvcc && $driver ]] || return 0
  if ((${driver%.*} >= first_wheel_major && capability >= oldest_wheel_capability)); then
    fetch_nvcc "$driver"
  elif [[ $(conda_client) ]]; then
    fetch_conda_toolkit 12.9 "$build/cuda12" ||
      die "cannot fetch it; check the network, or set CUDACXX=none to build for the CPU alone"
  else
    say "this GPU or its driver needs CUDA 12; install a CUDA 12.9 toolkit and set CUDACXX to its" \
      "nvcc, or install micromamba, mamba or conda, with which this script fetches one"
    return
  fi
  nvcc=$(find_nvcc "$driver" "$capability" 2>/dev/null)
  [[ $nvcc ]] || say "the fetched compiler does not suit either; see $build/nvcc-probe.log"
}

# choose_cuda_for_cards CAPABILITY...: in rising order.
choose_cuda_for_cards() {
  local capability cards=() driver
  for capability in "$@"; do
    if ((capability >= oldest_capability)); then cards+=("$capability"); fi
  done
  if ((${#cards[@]} == 0)); then
    say "building for the CPU alone: the GPU has compute capability $(dotted "$1")," \
      "below $(dotted $oldest_capability)"
    return
  fi
  driver=$(driver_release)
  if [[ $driver ]] && ((${driver%.*} < 12)); then
    say "building for the CPU alone: the driver runs CUDA $driver at most; update it to 525 or newer"
    return
  fi
  provide_nvcc "$driver" "${cards[0]}"
  if [[ ! $nvcc ]] && ((cards[0] < oldest_wheel_capability && cards[-1] >= oldest_wheel_capability)); then
    say "leaving out the cards below compute capability $(dotted $oldest_wheel_capability)"
    provide_nvcc "$driver" "${cards[-1]}"
  fi
  if [[ $nvcc ]]; then
    architectures=$(architectures_for "$nvcc" "${cards[@]}")
  else
    say "building for the CPU alone: there is no CUDA compiler for this GPU and driver"
  fi
}

# choose_cuda serve|test|build|bundle: sets `nvcc`, empty for a CPU build, and `architectures`,
# empty for the default of cmake/cuda.cmake.
choose_cuda() {
  local purpose=$1 cards
  nvcc='' architectures=''
  [[ ${CUDACXX:-} != none ]] || return 0
  mapfile -t cards < <(card_capabilities)
  if ((${#cards[@]} > 0)); then
    choose_cuda_for_cards "${cards[@]}"
    [[ $purpose != bundle ]] || architectures=
  elif [[ $purpose == build || $purpose == bundle ]]; then
    nvcc=$(find_nvcc)
  elif [[ $(cached SPILLWAY_CUDA) == ON ]]; then
    # Nothing will run on a GPU, so whatever was compiled before will do.
    nvcc=$(find_nvcc) architectures=$(cached CMAKE_CUDA_ARCHITECTURES)
  elif [[ $purpose == test ]]; then
    nvcc=$(find_nvcc) architectures=80
  fi
  architectures=${CUDAARCHS:-$architectures}
}
