#!/usr/bin/env bash
# Usage: run.sh FOLDER CORE...
# Builds FOLDER/model.c for emulated Cortex-M cores (m0, m3, m4), runs FOLDER/model_test.h on each,
# and prints what that took. It fails unless every sample gives the engine's bits.
# FIRMWARE_CFLAGS takes the place of -O2, and FIRMWARE_CC that of GCC for model.c.
set -euo pipefail

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
folder=$1
read -ra optimization <<<"${FIRMWARE_CFLAGS:--O2}"
read -ra model_compiler <<<"${FIRMWARE_CC:-arm-none-eabi-gcc}"

# Calls the given compiler with the flags for this core.
compile() {
  "$@" -mthumb -mcpu="cortex-$core" -mfloat-abi=soft -std=c99 -pedantic -Wall -Wextra -Werror \
    "${optimization[@]}" -ffunction-sections -fdata-sections -I"$folder"
}

link_with() {
  compile arm-none-eabi-gcc -nostartfiles -T "$here/board/board.ld" -Wl,--gc-sections \
    -o "$folder/$1-$core.elf" \
    "$here/$1.c" "$here/board/start.c" "$here/board/board.c" "$folder/model-$core.o"
}

# With -icount, the board's clock goes by instructions alone. It has no network device.
emulate() {
  local -a board
  case $core in
    m0) board=(microbit -global nrf51-soc.sram-size=4194304 -global nrf51-soc.flash-size=4194304) ;;
    m3) board=(mps2-an385) ;;
    m4) board=(mps2-an386) ;;
  esac
  timeout 900 qemu-system-arm -machine "${board[@]}" -nic none -display none -monitor none \
    -serial none -semihosting-config enable=on,target=native \
    -icount shift=7,align=off,sleep=off -kernel "$1" </dev/null 2>&1
}

row() { printf '%-10s %8s %13s %8s %8s %6s\n' "$@"; }

row core samples instructions flash RAM stack
for core in "${@:2}"; do
  compile "${model_compiler[@]}" -c "$folder/model.c" -o "$folder/model-$core.o"
  link_with least
  if ! link_with check; then
    echo "error: the model and its samples must fit the board's 4 MiB of flash and of RAM" >&2
    exit 1
  fi
  if ! lines=$(emulate "$folder/check-$core.elf"); then
    printf '%s\nerror: on cortex-%s the results are not those of the engine\n' "$lines" "$core" >&2
    exit 1
  fi
  read -r samples instructions stack < <(awk '
    $1 == "right" { ++samples; total += $2; if ($3 > stack) stack = $3 }
    END { printf "%d %.0f %d\n", samples, total / samples, stack }' <<<"$lines")
  read -r text data bss _ < <(arm-none-eabi-size "$folder/least-$core.elf" | tail -n 1)
  row "cortex-$core" "$samples" "$instructions" $((text + data)) $((data + bss + stack)) "$stack"
done
