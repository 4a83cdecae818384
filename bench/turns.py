"""The conditions under which contestants take turns: how long, on which CPUs, at which commit."""

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

from launch import ROOT


def add_turn_flags(parser: argparse.ArgumentParser, rounds: int, seconds: float) -> None:
    def count(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("it must be at least 1")
        return int(text)

    def duration(text: str) -> float:
        if not 0 <= float(text) <= 3600:
            raise argparse.ArgumentTypeError("it must be from 0 to 3600")
        return float(text)

    add = parser.add_argument
    add("--rounds", type=count, default=rounds, help="turns of each contestant")
    add("--seconds", type=duration, default=seconds, help="of a turn, which ends with a whole step")


def keep_to_cores(count: int) -> None:
    """Confines this process and its children to `count` CPUs, on separate cores if it can."""
    allowed = sorted(os.sched_getaffinity(0))
    if not 1 <= count <= len(allowed):
        sys.exit(f"error: {count} threads are outside 1 to {len(allowed)}, the CPUs available")
    cores: dict[str, int] = {}
    for cpu in allowed:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    chosen = sorted(allowed, key=lambda cpu: cpu not in cores.values())[:count]
    os.sched_setaffinity(0, chosen)


def stepgrad_commit() -> str:
    command = f"git -C {shlex.quote(str(ROOT))} describe --always --dirty"
    status, commit = subprocess.getstatusoutput(command)
    return commit if status == 0 else "of unknown commit"
