# shellcheck shell=bash
# Installs what is missing. System packages come through apt, and Python packages and conda-forge's
# programs go into the build folder.

venv=$build/venv

# Debian 12's default Boost is 1.74, whose Beast is too old.
boost_package() {
  if grep -qs '^12\.' /etc/debian_version; then echo libboost1.81-dev; else echo libboost-dev; fi
}

# "a|b" installs a, unless either is there.
server_packages=(
  ca-certificates g++ cmake ninja-build ccache patch 'pkgconf|pkg-config'
  libabsl-dev libfmt-dev libspdlog-dev nlohmann-json3-dev libcli11-dev "$(boost_package)"
  libgrpc++-dev libprotobuf-dev protobuf-compiler
  prometheus-cpp-dev libpcre2-dev libutf8proc-dev libedit-dev libjs-marked
  'libcurl4-openssl-dev|libcurl4-gnutls-dev' libssl-dev zlib1g-dev
)
# shellcheck disable=SC2034 # Only some scripts use them.
bundle_packages=(patchelf) deb_packages=(dpkg-dev file)
# shellcheck disable=SC2034 # Only some scripts use it.
test_packages=(libgtest-dev libgmock-dev librapidcheck-dev python3-venv curl prometheus haproxy)
# Ubuntu has Chromium only as a snap. The page's tests are skipped without a browser.
if grep -qsx ID=debian /etc/os-release; then test_packages+=(chromium-headless-shell); fi

# Installing one of these would start a service, and again at every boot. So they are only unpacked.
daemon_packages=(prometheus haproxy)
daemons=$build/daemons
for daemon in "${daemon_packages[@]}"; do
  PATH=$PATH:$daemons/$daemon/usr/bin:$daemons/$daemon/usr/sbin
done
PATH=$PATH:/usr/sbin

# Debian lacks these programs, or has them too old. provide_tool installs each in a folder of its own.
for tool in actionlint docker-compose grpcurl helm; do PATH=$PATH:$build/tools/$tool/bin; done

# unpack_daemon PACKAGE APT...: installs what the package depends on, and runs none of its scripts.
unpack_daemon() {
  local partial=$daemons/$1.partial
  rm -rf "$partial" && mkdir -p "$partial" &&
    (cd "$partial" && quietly apt-get download "$1") &&
    quietly "${@:2}" satisfy -y --no-install-recommends --no-remove \
      "$(dpkg-deb --field "$partial"/*.deb Depends)" </dev/null &&
    dpkg-deb --extract "$partial"/*.deb "$partial" &&
    rm "$partial"/*.deb && mv "$partial" "$daemons/$1"
}

install_packages() {
  if ! have apt-get; then
    say "there is no apt here, so these or their equivalents must be installed: ${*%%|*}"
    return
  fi
  local installed package missing=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
  for package in "$@"; do
    [[ ! -d $daemons/$package ]] || continue
    grep -qxF -- "${package//|/$'\n'}" <<<"$installed" || missing+=("${package%%|*}")
  done
  ((${#missing[@]} > 0)) || return 0

  say "installing missing packages: ${missing[*]}"
  local as_root=() by_hand="apt-get update && apt-get install --no-install-recommends ${missing[*]}"
  if ((EUID != 0)); then
    if ! have sudo || ! { sudo -n true 2>/dev/null || sudo -v; }; then
      die "that needs root; run this as root, then try again:"$'\n'"  $by_hand"
    fi
    as_root=(sudo)
  fi
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
    -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
  # One broken third-party source fails the update, though the lists that matter are fetched.
  "${apt[@]}" update </dev/null >&2 || true
  local ordinary=() failure="apt failed; run this as root, then try again:"$'\n'"  $by_hand"
  for package in "${missing[@]}"; do
    if [[ " ${daemon_packages[*]} " == *" $package "* ]]; then
      unpack_daemon "$package" "${apt[@]}" || die "$failure"
    else
      ordinary+=("$package")
    fi
  done
  quietly "${apt[@]}" install -y --no-install-recommends --no-remove "${ordinary[@]}" </dev/null ||
    die "$failure"
}

# Runs `uv pip install` on the build folder's virtual environment. uv unpacks wheels in parallel and
# links them from its cache, which matters for torch.
pip_install() {
  if ! "$venv/bin/python" -m uv --version &>/dev/null; then
    local python=/usr/bin/python3
    [[ -x $python ]] || python=python3
    quietly "$python" -m venv --clear "$venv" || return
    quietly "$venv/bin/python" -m pip install uv==0.13.15 || return
  fi
  # uv reads none of pip's settings, and a mirror is the one that users cannot do without.
  local index=${UV_DEFAULT_INDEX:-${PIP_INDEX_URL:-}}
  [[ $index ]] || index=$("$venv/bin/python" -m pip config get global.index-url 2>/dev/null) || true
  env ${index:+"UV_DEFAULT_INDEX=$index"} UV_HTTP_TIMEOUT="${UV_HTTP_TIMEOUT:-300}" \
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" "$@"
}

# A requirements file lists everything, so that it can leave out dependencies that nothing uses.
install_requirements() {
  say "checking the Python packages of ${1#"$root/"}"
  pip_install --no-deps --requirement "$1" || die "cannot install them; check the network and disk"
}

# The second list has the quantizers whose own code must decode what `spillway quantize` writes.
install_test_requirements() {
  install_requirements "$root/tests/requirements.txt"
  install_requirements "$root/tests/parity/quantize/readers.txt"
}

# conda's own set-up makes it a shell function, and leaves the program's path in a variable.
conda_client() { type -P micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" | sed -n 1p || true; }

# conda_install FOLDER PACKAGE...
conda_install() {
  quietly "$(conda_client)" create --yes --prefix "$1" --override-channels --channel conda-forge \
    "${@:2}" </dev/null
}

# provide_tool PROGRAM [PACKAGE]: does nothing without a conda client, so the caller must still look
# for the program.
provide_tool() {
  if have "$1" || [[ ! $(conda_client) ]]; then return; fi
  say "installing $1 from conda-forge"
  conda_install "$build/tools/$1" "${2:-$1}" || say "going on without $1"
}
