# shellcheck shell=bash
# Configures and builds. All scripts share one folder, and differ only in settings that leave the
# C++ compiler's flags alone.

cached() {
  [[ ! -f $build/CMakeCache.txt ]] || sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"
}

# The system's programs come first: a conda folder on PATH would bring its own Protobuf and Abseil.
system_cmake() { PATH=/usr/bin:$PATH cmake "$@"; }

# Two scripts in one folder take turns, until unlock_build_folder or the end of the script.
lock_build_folder() {
  mkdir -p "$build" || die "set BUILD_DIR to a writable folder"
  exec 9>"$build/.lock"
  flock --nonblock 9 && return
  say "waiting for another script that is using $build"
  flock 9
}

unlock_build_folder() { exec 9>&-; }

# configure serve|test|build|bundle: runs CMake unless the folder already has these settings.
configure() {
  local purpose=$1 nvcc architectures tests=OFF extra settings setting name stale=false fresh=()
  choose_cuda "$purpose"
  if [[ $purpose == test || $(cached SPILLWAY_TESTS) == ON ]]; then tests=ON; fi
  read -ra extra <<<"${CMAKE_ARGS:-}"
  settings=("-DSPILLWAY_TESTS=$tests" "${extra[@]}")
  if [[ $nvcc ]]; then
    settings+=(-DSPILLWAY_CUDA=ON "-DCMAKE_CUDA_COMPILER=$nvcc"
      "-DCMAKE_CUDA_ARCHITECTURES=$architectures")
    # Given another compiler, CMake drops its cache along with the settings passed here.
    [[ $(cached CMAKE_CUDA_COMPILER) =~ ^("$nvcc")?$ ]] || fresh=(--fresh)
  else
    settings+=(-DSPILLWAY_CUDA=OFF)
  fi
  # CMake refuses a cache that was made in another place.
  [[ $(cached CMAKE_CACHEFILE_DIR) =~ ^("$build")?$ ]] || fresh=(--fresh)

  for setting in "${settings[@]}"; do
    name=${setting#-D}
    [[ $(cached "${name%%[:=]*}") == "${setting#*=}" ]] || stale=true
  done
  [[ $stale == true || ${#fresh[@]} -gt 0 || ! -f $build/build.ninja ]] || return 0

  say "configuring for the CPU${nvcc:+ and CUDA${architectures:+ ($architectures)} with $nvcc}"
  # Its absence marks a run that failed or was interrupted.
  rm -f "$build/build.ninja"
  quietly system_cmake "${fresh[@]}" -S "$root" -B "$build" -G Ninja "${settings[@]}" ||
    die "CMake failed; see above"
}

compile() {
  system_cmake --build "$build" --parallel "$(job_count)" --target "$@" >&2 ||
    die "the build failed; if a compiler was killed for memory, try again with JOBS=1"
}

# build_server serve|build
build_server() {
  install_packages "${server_packages[@]}"
  lock_build_folder
  configure "$1"
  compile spillway
  unlock_build_folder
}

# build_for_release PACKAGE...: builds for all cards, or as a configured BUILD_DIR says. It keeps the
# lock, for the caller to pack the result.
build_for_release() {
  install_packages "${server_packages[@]}" "$@"
  lock_build_folder
  [[ ${BUILD_DIR:-} && -f $build/build.ninja ]] || configure bundle
  compile spillway
}
