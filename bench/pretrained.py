"""The pretrained networks that benchmarks measure, how each takes its data, and where they lie."""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from launch import BENCH, STEPGRAD, Run, run_trainer

IMAGENET = (256, 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class Network:
    name: str
    data: str  # an .npz file, or a folder of pictures
    resize: int = 0
    divisor: float = 1
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)

    def flags(self) -> list[object]:
        if not self.resize:
            return []
        mean, std = (",".join(map(str, values)) for values in (self.mean, self.std))
        return ["--resize", self.resize, "--divisor", self.divisor, "--mean", mean, "--std", std]


NETWORKS = {
    network.name: network
    for network in (
        Network("resnet8", "cifar10.npz"),
        Network("dscnn", "speech_commands.npz"),
        Network("mobilenet_v1", "imagenet", 146, mean=(127.5,), std=(127.5,)),
        Network("resnet18", "imagenet", *IMAGENET),
        Network("mobilenet_v3", "imagenet", *IMAGENET),
        Network("digits", "spoken_digits.npz"),
    )
}


@dataclass(frozen=True)
class Folders:
    data: Path
    models: Path
    made: Path

    def data_of(self, name: str) -> Path:
        return self.data / NETWORKS[name].data

    def model(self, name: str) -> Path:
        given, made = self.models / f"{name}.onnx", self.made / f"{name}.onnx"
        sources = {
            "resnet18": ["--timm", "resnet18.a1_in1k"],
            "mobilenet_v3": ["--timm", "mobilenetv3_small_100.lamb_in1k"],
            "digits": ["--dscnn", str(self.data_of(name))],
        }
        if given.exists() or name not in sources:
            return given
        if not made.exists():
            script = [sys.executable, str(BENCH / "float_models.py")]
            subprocess.run([*script, str(made), *sources[name]], check=True)
        return made

    def quantize(self, name: str, *flags: object, out: Path | None = None) -> Run:
        data = ["--data", self.data_of(name), *NETWORKS[name].flags()]
        run = run_trainer([STEPGRAD, "quantize", self.model(name), *data, *flags], out=out)
        if not any(re.match(r"left in float +nothing", line) for _, line in run.lines):
            sys.exit(f"error: {name} computes in float with the flags {flags}")
        return run


def add_folder_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="see bench/README.md")
    parser.add_argument("--models", type=Path, help="default: the folder `models` beside --data")


def checked_folders(parser: argparse.ArgumentParser, args: argparse.Namespace) -> tuple[Path, Path]:
    models = args.models or args.data.resolve().parent / "models"
    for folder in (args.data, models):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    return args.data, models
