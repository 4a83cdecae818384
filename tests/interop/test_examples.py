"""custom_layer, post_training and mnist_qat's report page, as a user runs them."""

import json
import re
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from safetensors.numpy import load_file


def run(*words, status=0):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stderr
    return result


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.attributes = []
        self.text = ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def train(bin_dir, sample_dir):
    def into(out, *flags):
        run(bin_dir / "mnist_qat", "--data", sample_dir, "--model", "mlp", "--out", out, *flags)
        return out

    return into


@pytest.fixture(scope="module")
def float_run(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("float"), "--float", "--epochs", 1)


@pytest.fixture
def post_training(bin_dir, sample_dir, tmp_path):
    def quantize(checkpoint, *flags, status=0):
        files = [checkpoint, "--data", sample_dir, "--out", tmp_path / "quantized"]
        return run(bin_dir / "post_training", *files, *flags, status=status)

    return quantize


def test_custom_layer_trains_and_exports_its_own_weight(bin_dir, tmp_path):
    text = run(bin_dir / "custom_layer", tmp_path / "waves").stdout
    errors = {stage: float(error) for stage, error in re.findall(r"(.+?) +error (\S+)", text)}
    assert errors["4-bit weights"] < errors["untrained"] / 20
    assert errors["read back"] == errors["4-bit weights"]
    codes = load_file(tmp_path / "waves")["0.frequency"]
    assert (codes.dtype, codes.size) == (np.uint8, 64 * 2 * 4 // 8)


@pytest.mark.parametrize("observer", ["min_max", "percentile", "mse"])
@pytest.mark.parametrize(("bits", "loss"), [(8, 0.3), (4, 1.5)])
def test_post_training_keeps_the_accuracy(
    post_training, bin_dir, sample_dir, float_run, tmp_path, observer, bits, loss
):
    flags = ["--observer", observer, "--bits", bits]
    text = post_training(float_run / "checkpoint.safetensors", *flags).stdout
    in_float, quantized = map(float, re.findall(r"accuracy .*: ([\d.]+)%", text))
    assert in_float == json.loads((float_run / "metrics.json").read_text())["accuracy"] > 85
    assert quantized >= in_float - loss
    assert re.search(rf"fc2.weight_quanter +int{bits} per channel", text)
    assert load_file(tmp_path / "quantized")["fc2.weight"].nbytes == 256 * 256 * bits // 8
    shipped = run(bin_dir / "stepgrad", "eval", tmp_path / "quantized", "--data", sample_dir)
    assert f"{quantized:.2f}%" in shipped.stdout


def test_post_training_names_a_file_that_it_cannot_use(post_training, train, float_run, tmp_path):
    quantized = train(tmp_path / "out", "--max-steps", 1) / "checkpoint.safetensors"
    for path in (quantized, float_run / "model.safetensors", tmp_path / "absent"):
        assert str(path) in post_training(path, status=1).stderr
    assert not (tmp_path / "quantized").exists()


def test_the_report_is_self_contained_and_keeps_names_as_text(train, tmp_path):
    name = "<img src=x onerror='alert(1)'><script>&amp;\"{}"
    page = Page(train(tmp_path / name, "--max-steps", 3) / "report.html")
    assert name in page.text
    assert not {"script", "img", "link", "iframe", "object", "image", "use"} & set(page.tags)
    assert not [key for key, _ in page.attributes if key.startswith(("src", "href", "on"))]
    assert not re.search(r"url\(|@import", page.text)
    assert page.tags.count("polyline") == 2
    assert page.attributes.count(("aria-label", "histogram")) == 6
    assert not [value for _, value in page.attributes if re.search(r"\b(nan|inf)\b", value)]


def test_a_float_run_reports_only_its_curves(float_run):
    page = Page(float_run / "report.html")
    assert page.tags.count("polyline") == page.tags.count("svg") == 2


def test_the_readme_shows_the_quickstart_and_what_it_prints(bin_dir, repo_root, tmp_path):
    readme = (repo_root / "README.md").read_text()
    source = (repo_root / "examples" / "quickstart.cpp").read_text()
    assert re.search(r"```cpp\n(.*?)```", readme, re.DOTALL)[1] == source.partition("\n")[2]
    (tmp_path / "examples").symlink_to(repo_root / "examples")
    printed = subprocess.check_output([bin_dir / "quickstart"], cwd=tmp_path, text=True)
    assert printed == "largest difference: 0\n"
    assert printed.strip() in readme
    assert load_file(tmp_path / "net.safetensors")["head.weight"].size == 6272 * 10 // 2
    assert (tmp_path / "net.onnx").stat().st_size > 6272 * 10
