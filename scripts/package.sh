#!/usr/bin/env bash
# Makes build/spillway_VERSION_ARCH.deb, for the release of Debian or Ubuntu that it runs on.
# An argument names another folder for it.
# With BUILD_DIR naming a configured folder, that folder is built and packed as it is configured.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

[[ ${1:-} != -* ]] || die "usage: scripts/package.sh [FOLDER]"
out=$(realpath -m -- "${1:-$build}")
have dpkg || die "a .deb needs Debian or Ubuntu; use scripts/bundle.sh or cmake --install"
build_for_release "${deb_packages[@]}"

# The package's folders get their modes from this.
umask 022
PATH=/usr/bin:$PATH quietly cpack --config "$build/CPackConfig.cmake" -B "$build/cpack" ||
  die "CPack failed; see above"
deb=spillway_$(cached CMAKE_PROJECT_VERSION)_$(dpkg --print-architecture).deb
install -D -m 644 "$build/cpack/$deb" "$out/$deb"
rm -rf "$build/cpack"
say "packed $out/$deb ($(du -h "$out/$deb" | cut -f1))"
