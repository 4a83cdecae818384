#!/usr/bin/env bash
# Usage: lint.sh [FILE...]
# Runs every linter on its kind of file: on those named, or else on all that git does not ignore.
# Needs a configured build/by_file. Goes on after a finding, so that one run shows them all.
set -euo pipefail

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
named=()
for file; do
  if [[ ! -e $file ]]; then
    echo "error: no such file: $file" >&2
    exit 2
  fi
  named+=("$(realpath -- "$file")")
done
cd "$root"

cpp=() c=() shell=() python=() typed=()
while IFS= read -r -d '' file; do
  # git still lists a file that was deleted but not yet staged.
  [[ -e $file ]] || continue
  case $file in
    *.cpp | *.hpp) cpp+=("$file") ;;
    *.c | *.h) c+=("$file") ;;
    *.sh | run | .ci/run) shell+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
  esac
done < <(git ls-files -z --cached --others --exclude-standard -- "${named[@]}")
if ((${#cpp[@]} + ${#c[@]} + ${#shell[@]} + ${#python[@]} == 0)); then
  echo "error: found no C++, C, shell or Python file of this clone to check" >&2
  exit 1
fi

failed=()
check() {
  local name=$1
  shift
  echo "== $name" >&2
  "$@" || failed+=("$name")
}

# For each kind of core that the kernels of generated C tell apart. Programs that include a model's
# header are left to the tests, which compile them with warnings as errors. C has no
# reinterpret_cast, and a board's registers are at fixed addresses.
tidy_c() {
  local tidy target files
  tidy=$(scripts/conda-prefix.sh clang-tidy)/bin/clang-tidy
  mapfile -t files < <(grep --files-without-match '^#include "model' "$@")
  ((${#files[@]} > 0)) || return 0
  for target in thumbv6m thumbv7m thumbv7em; do
    "$tidy" --quiet --checks=-bugprone-casting-through-void,-performance-no-int-to-ptr \
      "${files[@]}" -- -x c -std=c99 -O2 -w --target=$target-none-eabi \
      -isystem /usr/include/newlib || return
  done
}

if ((${#shell[@]} > 0)); then
  check shellcheck shellcheck "${shell[@]}"
fi
if ((${#python[@]} > 0)); then
  check "ruff check" scripts/python-env.sh ruff check "${python[@]}"
  check "ruff format" scripts/python-env.sh ruff format --diff "${python[@]}"
fi
if ((${#typed[@]} > 0)); then
  check mypy scripts/python-env.sh mypy --strict "${typed[@]}"
fi
if ((${#cpp[@]} > 0)); then
  check clang-format clang-format --dry-run --Werror "${cpp[@]}"
  check clang-tidy scripts/python-env.sh python scripts/clang_tidy.py build/by_file "${cpp[@]}"
fi

if ((${#c[@]} > 0)); then
  check "clang-format on C" clang-format --dry-run --Werror "${c[@]}"
  check "clang-tidy on C" tidy_c "${c[@]}"
fi

if ((${#failed[@]} > 0)); then
  printf 'error: %s failed\n' "${failed[@]}" >&2
  exit 1
fi
