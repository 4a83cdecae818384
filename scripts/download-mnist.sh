#!/usr/bin/env bash
# Downloads the MNIST files that are absent or damaged, each from the first mirror that has it whole.
# STEPGRAD_MNIST_DIR replaces the folder, and STEPGRAD_MNIST_MIRRORS (space-separated) the mirrors.
set -euo pipefail

scripts=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
target=${STEPGRAD_MNIST_DIR:-$(dirname "$scripts")/data/mnist}
mirrors=(
  https://ossci-datasets.s3.amazonaws.com/mnist/
  https://storage.googleapis.com/cvdf-datasets/mnist/
)
[[ -z ${STEPGRAD_MNIST_MIRRORS:-} ]] || read -ra mirrors <<<"$STEPGRAD_MNIST_MIRRORS"

# The sums are those of the unpacked files, so a mirror may compress them in its own way.
is_intact() {
  local file=$1 sum=$2 actual
  actual=$(gzip -dc -- "$file" 2>/dev/null | md5sum) && [[ ${actual%% *} == "$sum" ]]
}

download() {
  local name=$1 sum=$2 mirror url
  for mirror in "${mirrors[@]}"; do
    url=${mirror%/}/$name
    echo "Downloading $url" >&2
    curl --fail --location --silent --show-error --connect-timeout 20 --speed-time 30 \
      --output "$staging/mnist/$name" "$url" || continue
    is_intact "$staging/mnist/$name" "$sum" && return
    echo "warning: wrong checksum for $url" >&2
  done
  echo "error: no mirror has an intact $name; $target is unchanged" >&2
  exit 1
}

# Staged beside the target, so that moving is a rename. mnist_qat takes the folder's existence to
# mean that the data is there, so a new folder appears with all four files or not at all.
parent=$(dirname -- "$target")
mkdir -p -- "$parent"
staging=$(mktemp -d -- "$parent/.mnist-download.XXXXXX")
trap 'rm -rf -- "$staging"' EXIT
mkdir -- "$staging/mnist"

while read -r sum name; do
  is_intact "$target/$name.gz" "$sum" || download "$name.gz" "$sum"
done <"$scripts/mnist.md5"

if [[ -d $target ]]; then
  shopt -s nullglob
  for file in "$staging"/mnist/*; do mv -f -- "$file" "$target/"; done
else
  mv -- "$staging/mnist" "$target"
fi
echo "MNIST is in $target"
