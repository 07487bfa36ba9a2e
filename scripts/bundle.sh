#!/usr/bin/env bash
# Makes build/bundle: the server with its libraries, to run on any system with as new a glibc.
# Beside it goes the same folder as build/spillway-VERSION-linux-ARCH.tar.gz.
# An argument names another folder than build for the two.
# With BUILD_DIR naming a configured folder, that folder is built and packed as it is configured.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

out=$(realpath -m -- "${1:-$root/build}")
bundle=$out/bundle
# glibc has to match the system's loader, and NVIDIA's libraries its driver.
system_libraries='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|cuda|cublas.*|nvidia-.*)\.so.*)$'

# copy_notices LIBRARY...: the libraries' terms ask that their notices travel with them.
copy_notices() {
  local paths package
  mapfile -t paths < <(realpath "$@")
  # dpkg knows some files by their names from before /lib moved into /usr.
  while read -r package; do
    [[ ! -f /usr/share/doc/$package/copyright ]] ||
      install -D -m 644 "/usr/share/doc/$package/copyright" "$bundle/licenses/$package"
  done < <(dpkg-query --search "${paths[@]}" "${paths[@]#/usr}" 2>/dev/null | cut -d: -f1 | sort -u)
}

[[ ${1:-} != -* ]] || die "usage: scripts/bundle.sh [FOLDER]"
[[ ! -e $bundle || $out == "$root/build" || -f $bundle/bin/spillway ]] ||
  die "$bundle is in the way and is not a bundle; name another folder"
build_for_release "${bundle_packages[@]}"

rm -rf "$bundle"
mkdir -p "$bundle/bin" "$bundle/lib"
strip -o "$bundle/bin/spillway" "$build/spillway"
# DT_RPATH, unlike DT_RUNPATH, also finds the libraries that libraries need.
patchelf --force-rpath --set-rpath "\$ORIGIN/../lib" "$bundle/bin/spillway"

libraries=$(ldd "$build/spillway" | sed -n 's/^\s*\(\S*\) => \(.*\) (0x.*/\1 \2/p')
bundled=()
while read -r name path; do
  [[ ! $name =~ $system_libraries ]] || continue
  strip --strip-unneeded -o "$bundle/lib/$name" "$path"
  # A library's own DT_RUNPATH would switch the program's DT_RPATH off.
  [[ ! $(patchelf --print-rpath "$bundle/lib/$name") ]] || patchelf --remove-rpath "$bundle/lib/$name"
  bundled+=("$path")
done <<<"$libraries"
copy_notices "${bundled[@]}"
install -m 644 "$root/LICENSE" "$bundle"
# xgrammar and the libraries inside it are compiled into the program.
install -D -m 644 -t "$bundle/licenses" "$build"/_deps/licenses/*

quietly "$bundle/bin/spillway" --help || die "the bundled server does not start"

name=spillway-$(cached CMAKE_PROJECT_VERSION)
archive=$out/$name-linux-$(uname -m).tar.gz
tar --create --gzip --file "$archive" --directory "$out" --transform "s/^bundle/$name/" \
  --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX bundle
say "bundled $bundle/bin/spillway ($(du -sh "$bundle" | cut -f1))," \
  "and $archive ($(du -h "$archive" | cut -f1))"
