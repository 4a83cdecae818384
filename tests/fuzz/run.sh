#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS [TARGET...]]
# Runs libFuzzer on each target, or on all. Corpora and findings stay in build/fuzz/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

fuzzer=build/sanitize/bin/fuzz_readers
seconds=${1:-60}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "error: \"$seconds\" is no number of seconds" >&2
  exit 2
fi
targets=("${@:2}")
if ((${#targets[@]} == 0)); then
  listed=$(env -u STEPGRAD_FUZZ_TARGET "$fuzzer")
  mapfile -t targets <<<"$listed"
fi

# Every export waits for the disk, unless its folder is in memory.
[[ -n ${TMPDIR:-} || ! -w /dev/shm ]] || export TMPDIR=/dev/shm

# With so many counters, libFuzzer's entropic schedule would take a third of the time. The
# output of `quantize` is closed off; that of libFuzzer and the sanitizers is not.
for target in "${targets[@]}"; do
  echo "== $target"
  mkdir -p "build/fuzz/$target"
  STEPGRAD_FUZZ_TARGET=$target "$fuzzer" -max_total_time="$seconds" -timeout=20 -max_len=16384 \
    -rss_limit_mb=2048 -close_fd_mask=3 -entropic=0 -verbosity=0 -print_final_stats=1 \
    -artifact_prefix="build/fuzz/$target-" "build/fuzz/$target"
done
