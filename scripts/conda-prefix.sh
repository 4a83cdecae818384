#!/usr/bin/env bash
# Usage: conda-prefix.sh NAME [PINS]
# Prints the folder of a pinned conda environment, which is created on first use. It lives outside
# the clone under the hash of its pins, so clones share it and changed pins get a new one.
set -euo pipefail

if (($# == 0)); then
  echo "usage: conda-prefix.sh NAME [PINS]" >&2
  exit 2
fi

name=$1
pins=${2:-$(dirname "$(realpath "${BASH_SOURCE[0]}")")/environments/$name.yml}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/stepgrad
prefix=$cache/$name-$(sha256sum <"$pins" | cut -c1-16)

# An environment cannot be moved into place, so a marker tells a whole one from an interrupted one.
create() {
  if ! command -v micromamba >/dev/null; then
    echo "error: the $name environment needs micromamba; install it and put it on PATH" >&2
    exit 1
  fi
  mkdir -p "$cache"
  (
    flock 9
    [[ ! -e $prefix/.complete ]] || exit 0
    echo "Creating the $name environment in $prefix (once)"
    rm -rf "$prefix"
    # micromamba writes a temporary file beside the pins, which must not land in the clone.
    cp "$pins" "$prefix.yml"
    micromamba create --quiet --yes --prefix "$prefix" --file "$prefix.yml" </dev/null
    touch "$prefix/.complete"
  ) 9>"$prefix.lock" >&2
}

[[ -e $prefix/.complete ]] || create
echo "$prefix"
