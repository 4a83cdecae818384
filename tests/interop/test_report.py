"""report.html as `stepgrad quantize` and mnist_qat write it, and whether its advice helps."""

import json
import os
import re
import shlex
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from torch import nn

from programs import run


class Page(HTMLParser):
    """The text, the <pre> blocks and the rows of cells under each heading."""

    def __init__(self, out):
        super().__init__()
        self.tags, self.attributes, self.open, self.text = [], [], None, ""
        self.section = {"text": "", "pre": [], "rows": []}
        self.sections = {"": self.section}
        self.feed((out / "report.html").read_bytes().decode())
        self.metrics = json.loads((out / "metrics.json").read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs
        if tag == "tr":
            self.section["rows"].append([])
        if tag in ("td", "th"):
            self.section["rows"][-1].append("")
        if tag in ("td", "th", "h2", "pre"):
            self.open = tag

    def handle_endtag(self, tag):
        if tag in ("table", "h2", "pre"):
            self.open = None

    def handle_data(self, data):
        if self.open == "h2":
            self.section = self.sections[data] = {"text": "", "pre": [], "rows": []}
        self.text += data
        self.section["text"] += data
        if self.open == "pre":
            self.section["pre"].append(data)
        if self.open in ("td", "th"):
            self.section["rows"][-1][-1] += data.strip()

    def advice(self):
        return shlex.split("".join(self.sections["What to try"]["pre"]))

    def charts(self):
        return {value for key, value in self.attributes if key == "aria-label"} - {"histogram"}


def assert_self_contained(page):
    assert not {"script", "img", "link", "iframe", "object", "image", "use", "a"} & set(page.tags)
    assert not [key for key, _ in page.attributes if key.startswith(("src", "href", "on"))]
    assert not re.search(r"url\(|@import", page.text)


class Net(nn.Module):
    """One large column of `fragile`, which reads only zeros, makes its steps coarse."""

    def __init__(self, outputs):
        super().__init__()
        self.first, self.before, self.fragile, self.after = (nn.Linear(24, 24) for _ in range(4))
        self.last = nn.Linear(24, outputs, bias=False)
        with torch.no_grad():
            for layer in (self.first, self.before, self.fragile, self.after):
                nn.init.orthogonal_(layer.weight, gain=1.4)
            self.before.bias[0] = -100
            self.fragile.weight[:, 0] = 10

    def forward(self, x):
        for layer in (self.first, self.before, self.fragile, self.after):
            x = layer(x).relu()
        return self.last(x - 0.5)


@pytest.fixture
def quantize_net(bin_dir, tmp_path):
    def with_targets(kind):
        torch.manual_seed(0)
        net, x = Net(1 if kind == "none" else 4).eval(), torch.randn(2000, 24)
        torch.onnx.export(net, (x[:1],), tmp_path / "net.onnx", dynamo=False)
        outputs = net(x).detach().numpy()
        arrays = {"x_train": x[:1000].numpy(), "x_test": x[1000:].numpy()}
        if kind != "none":
            y = outputs.argmax(1) if kind == "classes" else outputs
            arrays |= {"y_train": y[:1000], "y_test": y[1000:]}
        np.savez(tmp_path / "data.npz", **arrays)

        def page(*flags, out="out"):
            words = ["quantize", "net.onnx", "--data", "data.npz", "--out", out, *flags]
            run(bin_dir / "stepgrad", *words, cwd=tmp_path, text=False)
            return Page(tmp_path / os.fsdecode(out))

        return page

    return with_targets


@pytest.mark.parametrize("epochs", [0, 2])
@pytest.mark.parametrize(
    ("kind", "measure"), [("classes", "accuracy, %"), ("reals", "RMSE"), ("none", "SNR, dB")]
)
def test_the_fragile_layer_ranks_first_and_the_advice_helps(quantize_net, kind, measure, epochs):
    page_for = quantize_net(kind)
    flags = ["--weight-bits", 5, "--epochs", epochs]
    page = page_for(*flags)
    costs = page.sections["What each layer costs"]
    assert costs["rows"][1][0] == "fragile"
    assert ("before training" in costs["text"]) == (epochs > 0)
    assert (f"test {measure}" in page.charts()) == (epochs > 0)
    assert ("Confusion matrix" in page.sections) == (kind == "classes")
    assert page.advice() == ["--layer-bits", "fragile=8/8"]

    before, after = page.metrics, page_for(*flags, *page.advice()).metrics
    more = after["weight_bytes"] - before["weight_bytes"]
    assert more == 24 * 24 * 3 // 8
    assert f"for {more} more bytes" in page.sections["What to try"]["text"]
    assert after["snr_db"] > before["snr_db"] + 3
    if kind == "classes":
        assert 100 - after["accuracy"] < 0.75 * (100 - before["accuracy"])


def test_the_tables_agree_with_the_metrics(quantize_net, tmp_path):
    page = quantize_net("classes")("--weight-bits", 5)
    accuracies = [f"{page.metrics[key]:.2f}%" for key in ("float_accuracy", "accuracy")]
    assert ["accuracy", *accuracies] in page.sections[""]["rows"]
    rows = page.sections["Confusion matrix"]["rows"][1:]
    counts = np.array([[int(cell or 0) for cell in row[1:]] for row in rows])
    labels = np.load(tmp_path / "data.npz")["y_test"]
    np.testing.assert_array_equal(counts.sum(1), np.bincount(labels, minlength=4))
    assert np.trace(counts) / 10 == pytest.approx(page.metrics["accuracy"])
    assert not quantize_net("classes")().advice()


@pytest.mark.parametrize("out", ["it's $HOME * <script>", b"a\nb\x1b[2J\xff\\'"])
def test_the_command_can_be_pasted_and_stays_text(quantize_net, bin_dir, tmp_path, out):
    page = quantize_net("none")(out=out)
    assert_self_contained(page)
    [command] = page.sections[""]["pre"]
    assert command.isprintable()
    printed = run("bash", "-c", f"printf '%s\\0' {command}", cwd=tmp_path, text=False).stdout
    typed = [bin_dir / "stepgrad", "quantize", "net.onnx", "--data", "data.npz", "--out", out]
    assert printed.split(b"\0")[:-1] == [os.fsencode(word) for word in typed]


def test_mnist_qat_advises_its_own_flags_and_they_help(bin_dir, sample_dir, tmp_path):
    def page_for(widths):
        flags = ["--data", sample_dir, "--model", "mlp", "--max-steps", 20]
        run(bin_dir / "mnist_qat", *flags, *sum(widths.items(), ()), cwd=tmp_path)
        return Page(tmp_path / "out")

    narrow = {"--weight-bits": 2, "--act-bits": 2}
    page = page_for(narrow)
    assert "no float model" in page.sections["What each layer costs"]["text"]
    assert page.sections["What each layer costs"]["rows"][1][0] == "fc2"
    assert len(page.sections["Confusion matrix"]["rows"]) == 11
    advised = dict(zip(page.advice()[::2], page.advice()[1::2], strict=True))
    assert advised
    assert set(advised) <= set(narrow)
    assert page_for(narrow | advised).metrics["accuracy"] > page.metrics["accuracy"]
    assert not page_for({"--weight-bits": 8, "--act-bits": 8}).advice()


@pytest.fixture
def train_mlp(bin_dir, sample_dir):
    def page(out, *flags):
        run(bin_dir / "mnist_qat", "--data", sample_dir, "--model", "mlp", "--out", out, *flags)
        return Page(out)

    return page


def test_the_report_is_self_contained_and_keeps_names_as_text(train_mlp, tmp_path):
    name = "<img src=x onerror='alert(1)'><script>&amp;\"{}"
    page = train_mlp(tmp_path / name, "--max-steps", 3)
    assert name in page.text
    assert_self_contained(page)
    assert page.tags.count("polyline") == 2
    assert page.attributes.count(("aria-label", "histogram")) == 6
    assert not [value for _, value in page.attributes if re.search(r"\b(nan|inf)\b", value)]


def test_a_float_run_reports_only_its_curves(train_mlp, tmp_path):
    page = train_mlp(tmp_path, "--float", "--epochs", 1)
    assert page.tags.count("polyline") == page.tags.count("svg") == 2
