#!/usr/bin/env bash
# Prints the folder with Debian's arm64 builds of our dependencies, which are unpacked on first use.
# They cannot be installed, because oneDNN's package for one architecture displaces the other's.
set -euo pipefail

packages=libdnnl-dev,libhwy-dev,libfmt-dev,zlib1g-dev,libzip-dev,nlohmann-json3-dev,libprotozero-dev
packages+=,libcli11-dev,libpng-dev,libjpeg-dev,libexif-dev,libutf8proc-dev,doctest-dev
packages+=,libeigen3-dev
# shellcheck source=/dev/null
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/stepgrad
root=$cache/arm64-$release-$(sha256sum <<<"$packages" | cut -c1-16)

if [[ ! -d $root ]]; then
  echo "Unpacking the arm64 packages in $root (once)" >&2
  mkdir -p "$cache"
  rm -rf "$root.partial"
  mmdebstrap --quiet --variant=extract --architectures=arm64 --include="$packages" \
    "$release" "$root.partial" >&2
  mv "$root.partial" "$root"
fi
echo "$root"
