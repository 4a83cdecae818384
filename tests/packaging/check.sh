#!/usr/bin/env bash
# Usage: check.sh installed BUILD | packages BUILD | fetched
# Uses stepgrad as another project would: installed from a finished build, from the packages that
# CPack makes of one, or fetched from this clone's last commit.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
sample=$root/examples/mnist_sample
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
  echo "error: $1" >&2
  exit 1
}

configure_project() {
  cmake -G Ninja -S "$root/tests/packaging/user_project" -B "$@" --log-level=WARNING \
    -DPROGRAM="$root/examples/quickstart.cpp"
}

# Builds and runs the project in the folder $1, then judges its files with the command $2.
train_and_judge() {
  local build=$1 command=$2 printed
  [[ ! -s $build/inherited_flags.txt ]] || fail "flags leak: $(<"$build/inherited_flags.txt")"
  cmake --build "$build"
  mkdir -p "$work/run/examples"
  cp -r "$sample" "$work/run/examples"
  cd "$work/run"

  printed=$("$build/quickstart")
  echo "$printed"
  [[ $printed == "largest difference: 0" ]] || fail "the frozen model is not the trained one"

  printed=$("$command" eval net.safetensors --data "$sample")
  echo "$printed"
  # Guessing gets 10%, and a linear classifier about 90%.
  [[ $printed =~ accuracy\ ([0-9]+) && ${BASH_REMATCH[1]} -ge 85 ]] || fail "it has not learned"

  "$command" export net.safetensors --output again.onnx
  cmp net.onnx again.onnx || fail "the saved model exports differently"
}

check_links() {
  local page link
  while IFS= read -r page; do
    while IFS= read -r link; do
      [[ -e $(dirname "$page")/$link ]] || fail "$page links to $link, which is not installed"
    done < <(grep -oP '\]\(\K[\w./-]+(?=[#)])' "$page")
  done < <(find "$1" -name '*.md')
}

use_prefix() {
  local prefix=$1
  check_links "$prefix/share/doc/stepgrad"
  if grep -rF -e "$root" -e "$work" -e /usr/lib "$prefix"/lib*/ --include='*.cmake'; then
    fail "the package holds paths of the machine that built it"
  fi
  if grep -rE '#include *["<].*[/.]' "$prefix/include" | grep -v '<stepgrad/'; then
    fail "a public header includes one that is neither public nor standard"
  fi
  "$prefix/bin/stepgrad" --version
  configure_project "$work/build" -DCMAKE_PREFIX_PATH="$prefix"
  grep -qF "stepgrad_DIR:PATH=$prefix/" "$work/build/CMakeCache.txt" || fail "another copy was found"
  train_and_judge "$work/build" "$prefix/bin/stepgrad"
}

installed() {
  cmake --install "$1" --prefix "$work/first" >/dev/null
  mv "$work/first" "$work/moved elsewhere"
  use_prefix "$work/moved elsewhere"
}

packages() {
  cpack --config "$1/CPackConfig.cmake" -B "$work"
  local depends package
  depends=$(dpkg-deb --field "$work"/*.deb Depends)
  echo "Depends: $depends"
  # One that the command loads, and one that static linking needs.
  for package in libstdc++6 libdnnl-dev; do
    [[ $depends == *"$package"* ]] || fail "the Debian package does not depend on $package"
  done
  apt-get install --simulate -qq "$work"/*.deb
  dpkg-deb --extract "$work"/*.deb "$work/deb"
  tar -xzf "$work"/*.tar.gz --strip-components=1 --one-top-level="$work/archive"
  diff -r "$work/archive" "$work/deb/usr" || fail "the two packages hold different files"
  use_prefix "$work/deb/usr"
}

# Prints the command with which the project in the folder $1 compiles the source $2.
command_for() { grep -E "\"command\".*/$2" "$1/compile_commands.json"; }

fetched() {
  local source=$work/fetched/stepgrad-src command
  local flags=(-DGIT_URL="file://$root" -DGIT_TAG="$(git -C "$root" rev-parse HEAD)"
    -DFETCHCONTENT_BASE_DIR="$work/fetched")

  configure_project "$work/careless" "${flags[@]}" -DCMAKE_CXX_FLAGS=-ffast-math \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
  command=$(command_for "$work/careless" kernels/quantize.cpp)
  [[ $command == *" -O2 "* ]] || fail "without a build type, the kernels are not optimized"
  [[ $command == *-ffast-math*-fno-fast-math* ]] || fail "fast math reaches the kernels"
  command=$(command_for "$work/careless" quickstart.cpp)
  [[ ! $command =~ \ -(O|W|fno-|ffp-|fopenmp) ]] || fail "flags leak: $command"

  # With the release preset's flags and its way to the sources, ccache has the objects already.
  local build=$source/build/user
  local -x CCACHE_BASEDIR=$source CMAKE_CXX_COMPILER_LAUNCHER=ccache
  configure_project "$build" "${flags[@]}" -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG" -DCMAKE_CXX_EXTENSIONS=OFF -DSTEPGRAD_WERROR=ON
  train_and_judge "$build" "$root/build/release/bin/stepgrad"

  cmake --install "$build" --prefix "$work/theirs" >/dev/null
  [[ ! -e $work/theirs ]] || fail "stepgrad installs itself with the enclosing project"
}

case ${1:-}:$# in
  installed:2 | packages:2) "$1" "$(realpath "$2")" ;;
  fetched:1) fetched ;;
  *) fail "usage: check.sh installed BUILD | packages BUILD | fetched" ;;
esac
