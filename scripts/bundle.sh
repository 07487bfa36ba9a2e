#!/usr/bin/env bash
# Makes build/bundle: the server with its libraries, to run on any system with as new a glibc.
# With BUILD_DIR naming a configured folder, that folder is built and packed as it is configured.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

bundle=$root/build/bundle
# glibc has to match the system's loader, and NVIDIA's libraries its driver.
system_libraries='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|cuda|cublas.*|nvidia-.*)\.so.*)$'

install_packages "${server_packages[@]}" patchelf
lock_build_folder
[[ ${BUILD_DIR:-} && -f $build/build.ninja ]] || configure bundle
compile spillway

rm -rf "$bundle"
mkdir -p "$bundle/bin" "$bundle/lib"
strip -o "$bundle/bin/spillway" "$build/spillway"
# DT_RPATH, unlike DT_RUNPATH, also finds the libraries that libraries need.
patchelf --force-rpath --set-rpath "\$ORIGIN/../lib" "$bundle/bin/spillway"

libraries=$(ldd "$build/spillway" | sed -n 's/^\s*\(\S*\) => \(.*\) (0x.*/\1 \2/p')
while read -r name path; do
  [[ ! $name =~ $system_libraries ]] || continue
  strip --strip-unneeded -o "$bundle/lib/$name" "$path"
  # A library's own DT_RUNPATH would switch the program's DT_RPATH off.
  [[ ! $(patchelf --print-rpath "$bundle/lib/$name") ]] || patchelf --remove-rpath "$bundle/lib/$name"
done <<<"$libraries"

quietly "$bundle/bin/spillway" --help || die "the bundled server does not start"
say "bundled $bundle/bin/spillway ($(du -sh "$bundle" | cut -f1))"
