"""Generated C under other compilers, on emulated cores, and through the commands."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from idx_files import read_idx
from programs import run

ROOT = Path(__file__).resolve().parents[2]
FIRMWARE = ROOT / "examples" / "firmware"
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
ARM_CLANG = "clang --target=arm-none-eabi -fshort-enums -isystem /usr/include/newlib"
# Each way of compiling gets networks of its own.
EACH = int(os.environ.get("STEPGRAD_RANDOM_C", "6"))


@pytest.fixture
def on_random_networks(bin_dir, tmp_path):
    def check_all(way, check):
        seeds = range(10_000 * way, 10_000 * way + EACH)
        run(bin_dir / "c_driver", tmp_path, *seeds)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda seed: check(tmp_path / str(seed)), seeds))

    return check_all


@pytest.mark.parametrize(
    ("way", "compiler"),
    [
        (1, ["gcc", "-std=c99", "-O2", "-fstrict-aliasing", "-Wstrict-aliasing=1"]),
        (2, ["gcc", "-std=gnu99", "-Ofast", "-march=native", "-flto"]),
        (3, ["clang", "-std=c99", "-O2", *SANITIZE]),
        (4, ["clang", "-std=c99", "-O3", "-DSTEPGRAD_PLAIN_C"]),
        (5, ["g++", "-x", "c++", "-std=c++11", "-O2"]),
        (6, ["clang++", "-x", "c++", "-std=c++20", "-Os"]),
    ],
)
def test_random_networks_on_the_host(way, compiler, on_random_networks):
    def check(folder):
        sources = [folder / "model.c", ROOT / "tests" / "quant" / "c" / "harness.c"]
        run(*compiler, *STRICT, "-I", folder, *sources, "-o", folder / "program")
        run(folder / "program")

    on_random_networks(way, check)


@pytest.mark.parametrize(
    ("way", "cores", "env"),
    [
        (7, ["m0", "m4"], {}),
        (8, ["m0", "m4"], {}),
        (9, ["m0", "m3", "m4"], {"FIRMWARE_CFLAGS": "-Os"}),
        (10, ["m0", "m4"], {"FIRMWARE_CFLAGS": "-O0"}),
        (11, ["m0", "m4"], {"FIRMWARE_CC": ARM_CLANG}),
    ],
)
def test_random_networks_on_emulated_cores(way, cores, env, on_random_networks):
    def check(folder):
        table = run(FIRMWARE / "run.sh", folder, *cores, env=env).stdout
        assert re.findall(r"cortex-(m\d) +10 ", table) == cores

    on_random_networks(way, check)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The folder and the output of `./run firmware`."""
    folder = tmp_path_factory.mktemp("a firmware")
    return folder, run(ROOT / "run", "firmware", "--out", folder).stdout


def test_tiny_fits_16_kib_of_flash_and_4_of_ram(tiny):
    rows = re.findall(r"^cortex-(m\d) +(\d+) +(\d+) +(\d+) +(\d+) +(\d+)$", tiny[1], re.MULTILINE)
    assert [row[:2] for row in rows] == [("m0", "8"), ("m4", "8")]
    for *_, flash, ram, stack in rows:
        assert 8712 < int(flash) <= 16 * 1024
        assert 784 + int(stack) < int(ram) <= 4 * 1024


@pytest.mark.parametrize("core", ["m0", "m4"])
def test_it_needs_no_float_no_heap_and_no_variable(tiny, core):
    folder = tiny[0]
    soft_float = r"__aeabi_([fd]|u?[il]2[fd])"
    assert re.search(soft_float, run("arm-none-eabi-nm", folder / f"check-{core}.elf").stdout)
    assert not re.search(soft_float, run("arm-none-eabi-nm", folder / f"least-{core}.elf").stdout)
    symbols = re.findall(r" (\w) (\S+)", run("arm-none-eabi-nm", folder / f"model-{core}.o").stdout)
    assert {kind for kind, _ in symbols} <= set("tTrU")
    assert {name for kind, name in symbols if kind == "T"} == {
        f"model_{name}" for name in ("run", "classify", "encode", "encode_bytes", "decode")
    }
    assert all(re.match("__aeabi_|mem", name) for kind, name in symbols if kind == "U")
    includes = re.findall(r"#include <(.*)>", (folder / "model.c").read_text())
    assert sorted(includes) == ["stddef.h", "stdint.h", "string.h"]


@pytest.mark.parametrize(
    ("core", "old", "new", "message"),
    [
        ("m4", "0xF00FF00Fu", "0xF00FF007u", "wrong"),
        ("m0", "0x000F000Fu", "0x000F0007u", "wrong"),
        ("m0", "= (uint8_t*)arena;", "= (uint8_t*)arena + 1;", "faulted"),
    ],
)
def test_the_board_notices_wrong_bits_and_unaligned_access(tiny, core, old, new, message, tmp_path):
    for name in ("model.h", "model_test.h"):
        shutil.copy(tiny[0] / name, tmp_path)
    (tmp_path / "model.c").write_text((tiny[0] / "model.c").read_text().replace(old, new))
    result = run(FIRMWARE / "run.sh", tmp_path, core, status=1)
    assert message in result.stdout + result.stderr


@pytest.mark.parametrize("core", ["m0", "m4"])
def test_the_board_counts_instructions_and_stack(tiny, core, tmp_path):
    for name in ("model.h", "model_test.h"):
        shutil.copy(tiny[0] / name, tmp_path)
    spin = r"""void model_run(const uint8_t* codes, int32_t* sums, void* arena) {
      volatile uint8_t room[1000];
      uint32_t turns = 500000;
      room[0] = 0;
      __asm__ volatile(".syntax unified\n1: subs %0, #1\nbne 1b" : "+l"(turns) : : "cc");
      real_run(codes, sums, arena);
      (void)room[0];
    }"""
    source = (tiny[0] / "model.c").read_text().replace("void model_run(", "static void real_run(")
    (tmp_path / "model.c").write_text(source + spin + "\n")
    before, after = (
        np.array(re.search(f"cortex-{core} (.*)", table)[1].split(), int)
        for table in (tiny[1], run(FIRMWARE / "run.sh", tmp_path, core).stdout)
    )
    assert abs(after[1] - before[1] - 1_000_000) < 50
    assert abs(after[4] - before[4] - 1000) < 50


@pytest.mark.parametrize(
    ("name", "bits"), [("convnet", 8), ("convnet", 4), ("convnet", 2), ("mlp", 4)]
)
def test_the_example_has_the_engines_bits_on_all_test_digits(
    name, bits, bin_dir, sample_dir, tmp_path
):
    flags = ["--model", name, "--weight-bits", bits, "--act-bits", bits, "--max-steps", 30]
    run(bin_dir / "mnist_qat", "--data", sample_dir, *flags, "--out", tmp_path)
    model, logits = tmp_path / "model.safetensors", tmp_path / "logits.npy"
    run(bin_dir / "stepgrad", "run", model, "--data", sample_dir, "--output", logits)
    printed = run(bin_dir / "stepgrad", "export", model, "--output", tmp_path / "model.c").stdout
    arena = re.search(r"model_arena_bytes (\d+)", (tmp_path / "model.h").read_text())[1]
    assert re.fullmatch(rf"flash +\d+ bytes.*\nRAM +{arena} bytes.*\n", printed)
    sources = [tmp_path / "model.c", FIRMWARE / "main.c"]
    run("cc", "-std=c99", "-O2", *STRICT, "-I", tmp_path, *sources, "-o", tmp_path / "classify")
    pixels = read_idx(sample_dir / "t10k-images-idx3-ubyte.gz").tobytes()
    answers = run(tmp_path / "classify", stdin=pixels).stdout
    rows = np.loadtxt(answers.replace(":", "").splitlines(), "f4")
    assert np.array_equal(rows[:, 1:].view("u4"), np.load(logits).view("u4"))
    assert np.array_equal(rows[:, 0], np.load(logits).argmax(1))


def test_a_quantized_onnx_file_reaches_the_board(bin_dir, tmp_path):
    """A MobileNetV3's block, behind a scaling in the graph, on samples that are not MNIST's."""
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.Hardswish())
            self.wide = nn.Sequential(nn.Conv2d(8, 24, 1), nn.Hardswish())
            self.spatial = nn.Sequential(nn.Conv2d(24, 24, 5, 1, 2, groups=24), nn.PReLU(24))
            self.gate = nn.Sequential(
                nn.AdaptiveAvgPool2d(1), nn.Conv2d(24, 24, 1), nn.Hardsigmoid()
            )
            self.narrow, self.head = nn.Conv2d(24, 8, 1), nn.Linear(8, 4)

        def forward(self, x):
            x = self.stem(x / 127.5 - 1)
            y = self.spatial(self.wide(x))
            return self.head((x + self.narrow(y * self.gate(y))).mean((2, 3))).softmax(1)

    torch.manual_seed(0)
    torch.onnx.export(
        Block().eval(), (torch.zeros(1, 3, 16, 16),), tmp_path / "net.onnx", dynamo=False
    )
    data = tmp_path / "data.npz"
    np.savez(data, x=np.random.default_rng(0).integers(0, 256, (200, 16, 16, 3), np.uint8))
    flags = ["--data", data, "--weight-bits", 4, "--act-bits", 4, "--out", tmp_path]
    run(bin_dir / "stepgrad", "quantize", tmp_path / "net.onnx", *flags)
    for more in (["--data", data], []):
        words = [tmp_path / "model.safetensors", "--samples", 3, "--out", tmp_path / "c", *more]
        assert len(re.findall(r"cortex-m\d +3 ", run(ROOT / "run", "firmware", *words).stdout)) == 2
    words = ["export", tmp_path / "net.onnx", "--output", tmp_path / "x.c"]
    assert "stepgrad quantize" in run(bin_dir / "stepgrad", *words, status=1).stderr


@pytest.mark.parametrize("words", ["--core m5", "--samples", "--nope", "missing.safetensors"])
def test_wrong_usage_exits_with_2(words):
    assert "usage" in run(ROOT / "run", "firmware", *words.split(), status=2).stderr


@pytest.mark.parametrize(
    "words", ["x.onnx --test-samples 1", "x.c --data d", "x.c --test-samples 0"]
)
def test_the_test_vectors_flags_are_checked(tiny, bin_dir, words):
    model = tiny[0] / "model.safetensors"
    refusal = run(bin_dir / "stepgrad", "export", model, "--output", *words.split(), status=2)
    assert "--test-samples" in refusal.stderr
