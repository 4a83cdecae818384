#!/usr/bin/env bash
# Usage: install-packages.sh GROUP...
# Installs what the groups lack where there is apt-get; elsewhere names it and fails.
set -euo pipefail

# Presence is probed, not asked of dpkg, so that a tool or library installed in any way counts.
requirements="
# group  Debian package         probe         what it looks for
build    g++                    command       ${CXX:-c++}
build    cmake                  command       cmake
build    ninja-build            command       ninja
build    libdnnl-dev            header        oneapi/dnnl/dnnl.hpp
build    libhwy-dev             header        hwy/highway.h
build    libfmt-dev             header        fmt/core.h
build    doctest-dev            header        doctest/doctest.h
build    nlohmann-json3-dev     header        nlohmann/json.hpp
build    zlib1g-dev             header        zlib.h
build    libzip-dev             header        zip.h
build    libprotozero-dev       header        protozero/pbf_writer.hpp
build    libeigen3-dev          header        eigen3/Eigen/Cholesky
build    libcli11-dev           header        CLI/CLI.hpp
build    libpng-dev             header        png.h
build    libjpeg-dev            header        jpeglib.h
build    libexif-dev            header        libexif/exif-data.h
build    libutf8proc-dev        header        utf8proc.h
test     locales                path          /usr/share/i18n/locales/de_DE
data     curl                   command       curl
data     ca-certificates        command       curl
data     gzip                   command       gzip
data     coreutils              command       md5sum
lint     git                    command       git
lint     clang-format           command       clang-format
lint     libnewlib-dev          path          /usr/include/newlib/string.h
sanitize clang                  command       clang++
sanitize libomp-dev             clang_header  omp.h
lint     shellcheck             command       shellcheck
mpi      libopenmpi-dev         mpi_header    mpi.h
mpi      openmpi-bin            command       mpirun
fashion  dataset-fashion-mnist  path          /usr/share/datasets/fashion-mnist
package  dpkg-dev               command       dpkg-shlibdeps
package  file                   command       file
cache    ccache                 command       ccache
firmware gcc-arm-none-eabi      command       arm-none-eabi-gcc
firmware libnewlib-arm-none-eabi arm_header   string.h
firmware qemu-system-arm        command       qemu-system-arm
aarch64  g++-aarch64-linux-gnu  command       aarch64-linux-gnu-g++
aarch64  qemu-user              command       qemu-aarch64
aarch64  mmdebstrap             command       mmdebstrap
"

has_command() { command -v "${1%% *}" >/dev/null; }

has_path() { [[ -e $1 ]]; }

has_header() {
  local compiler prefixes prefix
  read -ra compiler <<<"${CXX:-c++}"
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}"
  for prefix in "${prefixes[@]}"; do compiler+=("-I$prefix/include"); done
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | "${compiler[@]}" -E -xc++ - &>/dev/null
}

has_clang_header() { CXX=clang++ has_header "$1"; }

has_arm_header() { CXX=arm-none-eabi-gcc has_header "$1"; }

has_mpi_header() { mpicxx -E -xc++ -include "$1" /dev/null &>/dev/null; }

packages=()
missing=()
while read -r group package probe subject; do
  if [[ -n $group && " $* " == *" $group "* ]] && ! "has_$probe" "$subject"; then
    packages+=("$package")
    missing+=("$subject (Debian's $package)")
  fi
done <<<"$requirements"
((${#packages[@]} > 0)) || exit 0

exec >&2
if ! has_command apt-get; then
  echo "error: these are missing; install them with your system's package manager:"
  printf '  %s\n' "${missing[@]}"
  echo "Libraries outside the compiler's search path are found through CMAKE_PREFIX_PATH."
  exit 1
fi

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
if [[ $(id -u) != 0 ]]; then
  if ! has_command sudo; then
    echo "error: packages are missing and there is no sudo; as root, run:"
    echo "  apt-get install ${packages[*]}"
    exit 1
  fi
  apt=(sudo "${apt[@]}")
fi

echo "Installing missing packages: ${packages[*]}"
# One unreachable third-party source fails the update, though the install may not need it.
"${apt[@]}" update || echo "warning: apt-get update failed; trying with the lists at hand"
if ! "${apt[@]}" install --yes --no-install-recommends "${packages[@]}"; then
  echo "error: could not install ${packages[*]}"
  exit 1
fi
