#!/usr/bin/env bash
# What `./run firmware` does.
set -euo pipefail

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
bin=$root/build/release/bin

usage() {
  cat <<'TEXT'
usage: ./run firmware [MODEL] [flags]

Exports a model file as C, runs samples through it on emulated Cortex-M cores, checks the results
against the engine, and prints instructions, flash and RAM. Without MODEL it first trains tiny.

  --data PATH    the samples' dataset (default: the MNIST sample if it fits, else made-up inputs)
  --samples N    how many of them (default: 8, or fewer if they are large)
  --core NAME    m0, m3 or m4, once for each core (default: m0 and m4)
  --out FOLDER   for the C and the firmware (default: out/firmware)
TEXT
}

wrong_usage() {
  printf 'error: %s\n\n' "$1" >&2
  usage >&2
  exit 2
}

model='' data='' samples='' out=out/firmware cores=()
while (($# > 0)); do
  case $1 in
    -h | --help) usage && exit ;;
    --data | --samples | --core | --out)
      (($# > 1)) || wrong_usage "$1 needs a value"
      case $1 in
        --data) data=$2 ;;
        --samples) samples=$2 ;;
        --out) out=$2 ;;
        --core) cores+=("$2") ;;
      esac
      shift
      ;;
    -*) wrong_usage "unknown flag \"$1\"" ;;
    *)
      [[ -z $model ]] || wrong_usage "there is more than one model"
      model=$1
      ;;
  esac
  shift
done
[[ -z $model || -e $model ]] || wrong_usage "there is no file \"$model\""
((${#cores[@]} > 0)) || cores=(m0 m4)
for core in "${cores[@]}"; do
  [[ $core == m[034] ]] || wrong_usage "there is no core \"$core\""
done

"$root/scripts/install-packages.sh" firmware
"$root/run" build
mkdir -p "$out"
mnist=$root/examples/mnist_sample
if [[ -z $model ]]; then
  "$bin/mnist_qat" --model tiny --epochs 5 --data "${data:-$mnist}" --out "$out"
  model=$out/model.safetensors
  echo
fi

export_c() { "$bin/stepgrad" export "$model" --output "$out/model.c" "$@"; }

export_c >/dev/null
# The test vector lies in flash too, and may take about 1 MB of it.
if [[ -z $samples ]]; then
  samples=$(awk '/^#define model_(in|out)put_size/ { bytes += 5 * $3 }
    END { n = int(1e6 / bytes); print (n > 8 ? 8 : n < 1 ? 1 : n) }' "$out/model.h")
fi
if [[ -n $data ]]; then
  export_c --test-samples "$samples" --data "$data"
elif ! export_c --test-samples "$samples" --data "$mnist" 2>/dev/null; then
  echo "The model does not take MNIST, so its inputs are made up; --data gives it real ones." >&2
  export_c --test-samples "$samples"
fi
echo
"$root/examples/firmware/run.sh" "$out" "${cores[@]}"
echo "Every sample gave the engine's bits. Instructions are counted in an emulator, and are not cycles."
