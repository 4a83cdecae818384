"""Runs clang-tidy in parallel on the sources that are or include the given files.

A clean result is remembered outside the clone, under a hash of everything that decides it.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONFIG = ROOT / ".clang-tidy"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stepgrad" / "clang-tidy"
# Compiler warnings are left to the builds, whose flags this Clang may not know.
FLAGS = ["--quiet", f"--config-file={CONFIG}", "--extra-arg=-w", "--extra-arg=-Wno-error"]


def output_of(command: list[str], cwd: Path = ROOT) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def portable(text: str) -> str:
    """Drops the clone's location, so that clones share results."""
    return text.replace(str(ROOT), "")


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def dependencies(command: str, build: Path) -> list[Path]:
    """Returns every file that a compile command reads, system headers included."""
    words = shlex.split(command)
    words[words.index("-o") + 1] = "-"
    rule = output_of([*words, "-M"], build).replace("\\\n", " ")
    return [(build / name).resolve() for name in shlex.split(rule)[1:]]


def check(program: str, source: Path, command: str, build: Path, wanted: set[Path]) -> bool:
    """Checks `source` if it reads a wanted file, prints the findings and tells if it is clean."""
    try:
        files = dependencies(command, build)
    except subprocess.CalledProcessError:
        return False  # The compiler has said why.
    if wanted.isdisjoint(files):
        return True
    # The program's path holds the hash of its pins.
    tidy = [program, *FLAGS, "-p", str(build), str(source)]
    inputs = [*tidy, command.replace(" -Werror", ""), *map(digest, [CONFIG, *files])]
    marker = CACHE / hashlib.sha256(portable("\0".join(inputs)).encode()).hexdigest()
    if marker.exists():
        return True
    result = subprocess.run(tidy, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
        return False
    marker.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    build = args.build.resolve()
    wanted = {file.resolve() for file in args.files}
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}

    sources = {file for file in wanted if file.suffix == ".cpp"}
    unbuilt = sources - commands.keys()
    for source in sorted(unbuilt):
        print(f"error: no CMake target compiles {source}", file=sys.stderr)
    # Any source may include a wanted header.
    candidates = sorted(sources - unbuilt if sources == wanted else commands)

    CACHE.mkdir(parents=True, exist_ok=True)
    prefix = output_of(["scripts/conda-prefix.sh", "clang-tidy"]).rstrip("\n")
    tidy = f"{prefix}/bin/clang-tidy"
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(pool.map(lambda f: check(tidy, f, commands[f], build, wanted), candidates))
    return 0 if all(clean) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
