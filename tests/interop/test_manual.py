"""The manual against the code. tests/docs/ compiles and runs its C++ blocks."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from programs import run

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
# For maintainers, beside the code.
NOTES = sorted([ROOT / "bench/README.md", *ROOT.glob("*/src/*/*.md"), *ROOT.glob("tests/*/*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return BLOCK.sub("", page.read_text())


def test_the_api_reference_is_made_from_todays_headers(tmp_path):
    script = ROOT / "scripts" / "make_api_reference.py"
    subprocess.run([sys.executable, script, "--output", tmp_path / "api.md"], check=True)
    fresh = (tmp_path / "api.md").read_text()
    assert (DOCS / "api.md").read_text() == fresh, f"run {script}"


def test_the_api_reference_loses_no_comment_and_no_type():
    sections = dict(re.findall(r"## (\S+)\n([^#]*)", (DOCS / "api.md").read_text()))
    headers = {f"{h.parent.name}/{h.name}": h for h in ROOT.glob("*/include/stepgrad/*/*.hpp")}
    assert sections.keys() == headers.keys()
    for name, header in headers.items():
        source = header.read_text()
        # An override is left out, and its comment with it.
        source = re.sub(r" *///.*\n.* override\b.*\n", "", source)
        types = re.findall(r"^((?:class|struct) \w+) [:{]", source, re.MULTILINE)
        wanted = re.findall(r"///<? (.*)", source) + types
        hidden = re.findall(r"detail \{\n(?:// .*\n)?((?:class|struct) \w+) \{", source)
        assert [text for text in wanted if text not in sections[name]] == hidden, name


def test_every_cpp_block_is_compiled():
    sources = "".join(path.read_text() for path in ROOT.glob("tests/docs/*.cpp"))
    included = re.findall(r'#include "(\w+)/(\w+)\.inc"', sources)
    for page in PAGES:
        # The tutorial's blocks are one program, and the README's is from examples/quickstart.cpp.
        if page.name == "tutorial.md":
            continue
        blocks = [kind for kind, _ in BLOCK.findall(page.read_text()) if kind in ("cpp", "c++")]
        compiled = {name for stem, name in included if stem == page.stem}
        assert len(blocks) == len(compiled) + (page.name == "README.md"), page


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`([\w/-]+\.[ch]pp)`", prose(DOCS / "architecture.md"))
    patterns = ("*/[is]*/**/*.?pp", "tools/**/*.?pp")
    sources = [str(path) for pattern in patterns for path in ROOT.glob(pattern)]
    assert named
    assert [name for name in named if not any(s.endswith(f"/{name}") for s in sources)] == []


def follow(page, home):
    """Writes a page's files and runs its commands, in its order, in a new home folder."""
    script = ["set -e"]
    for kind, code in BLOCK.findall((DOCS / page).read_text()):
        if kind == "sh":
            # The build is done.
            script.append(code.replace("./run build\n", ""))
        elif kind != "text":
            name = re.match(r"(?:#|//) ([\w.]+)", code)[1]
            script.append(f"cat >>{name} <<'END_OF_FILE'\n{code}END_OF_FILE")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return run("bash", "-c", "\n".join(script), cwd=ROOT, env={"HOME": str(home), "PATH": path})


def test_the_tutorial_works_as_it_is_written(tmp_path):
    result = follow("tutorial.md", tmp_path)
    trained = re.search(r"4 bits: ([\d.]+)%", result.stdout)[1]
    evaluated = re.search(r"accuracy ([\d.]+)% on 2000 images", result.stdout)[1]
    assert float(evaluated) == pytest.approx(float(trained))
    assert int(re.search(r"(\d+) of 2000 answers", result.stdout)[1]) >= 1990
    assert re.search(r"step\d_conv1_weights", (tmp_path / "digits" / "digits.c").read_text())


def test_the_tutorial_for_a_board_works_as_it_is_written(tmp_path):
    printed = follow("tutorial-board.md", tmp_path).stdout
    folder = tmp_path / "board"
    metrics = json.loads((folder / "out" / "metrics.json").read_text())
    assert metrics["float_accuracy"] > 95
    assert metrics["accuracy"] > metrics["float_accuracy"] - 1
    right = np.loadtxt(folder / "answers.txt") == np.load(folder / "digits.npz")["y_test"]
    assert 100 * right.mean() == pytest.approx(metrics["accuracy"])

    def wording(text):
        return [re.sub(r"\d[\d.]*", "N", line).split() for line in text.splitlines()]

    blocks = BLOCK.findall((DOCS / "tutorial-board.md").read_text())
    shown = "".join(code for kind, code in blocks if kind == "text")
    assert "cortex-m4" in shown
    assert [line for line in wording(shown) if line not in wording(printed)] == []


def test_the_readme_repeats_the_tutorial_for_a_board():
    tutorial = (DOCS / "tutorial-board.md").read_text()
    section = (ROOT / "README.md").read_text().partition("### An ONNX file")[2]
    outputs = [code for kind, code in BLOCK.findall(section) if kind == "text"]
    assert len(outputs) == 2
    assert [output for output in outputs if output not in tutorial] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


@pytest.mark.parametrize("page", PAGES + NOTES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}
