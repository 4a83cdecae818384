#!/usr/bin/env bash
# Usage: python-env.sh COMMAND [ARGS]
# Runs a command in the pinned Python environment (about 3 GB), which is created on first use.
set -euo pipefail

if (($# == 0)); then
  echo "usage: python-env.sh COMMAND [ARGS]" >&2
  exit 2
fi

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
prefix=$("$root/scripts/conda-prefix.sh" python "$root/tests/interop/environment.yml")
# ONNX Runtime would otherwise report its use over the network.
ORT_DISABLE_TELEMETRY=1 PYTHONNOUSERSITE=1 PATH=$prefix/bin:$PATH exec "$@"
