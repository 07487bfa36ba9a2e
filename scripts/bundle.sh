#!/usr/bin/env bash
# Makes build/bundle: the server with its libraries, to run on any system with as new a glibc.
# Beside it goes the same folder as build/spillway-VERSION-linux-ARCH.tar.gz.
# With BUILD_DIR naming a configured folder, that folder is built and packed as it is configured.

source "$(dirname -- "${BASH_SOURCE[0]}")/lib/common.sh"

bundle=$root/build/bundle
# glibc has to match the system's loader, and NVIDIA's libraries its driver.
system_libraries='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|cuda|cublas.*|nvidia-.*)\.so.*)$'

# copy_licence LIBRARY: the libraries' terms ask that their notices travel with them.
copy_licence() {
  local path package
  path=$(realpath "$1")
  # dpkg knows some files by their names from before /lib moved into /usr.
  package=$(dpkg-query --search "$path" "${path#/usr}" 2>/dev/null | sed -n '1s/:.*//p') || true
  [[ ! -f /usr/share/doc/$package/copyright ]] ||
    install -D -m 644 "/usr/share/doc/$package/copyright" "$bundle/licenses/$package"
}

build_for_release "${bundle_packages[@]}"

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
  copy_licence "$path"
done <<<"$libraries"

quietly "$bundle/bin/spillway" --help || die "the bundled server does not start"

name=spillway-$(cached CMAKE_PROJECT_VERSION)
archive=$root/build/$name-linux-$(uname -m).tar.gz
tar --create --gzip --file "$archive" --directory "$root/build" --transform "s/^bundle/$name/" \
  --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go-w,a+rX bundle
say "bundled $bundle/bin/spillway ($(du -sh "$bundle" | cut -f1))," \
  "and $archive ($(du -h "$archive" | cut -f1))"
