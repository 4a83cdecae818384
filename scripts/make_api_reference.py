#!/usr/bin/env python3
"""Writes docs/api.md from the public headers and their /// comments.

It reads C++ only as clang-format lays it out. A comment covers the declarations below it, up to
the next blank line or comment.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODULES = ["core", "autograd", "nn", "optim", "quant"]
INTRODUCTION = """\
<!-- Made by scripts/make_api_reference.py. Edit the headers' comments, then run it. -->
# API reference

`<stepgrad/stepgrad.hpp>` includes all of these headers. Private members and overrides are left out.
[compatibility.md](compatibility.md) says what is promised about the rest.
"""
CLASS = re.compile(r"(template <.*> )?(class|struct) ")
FORWARD = re.compile(r"(class|struct) \w+;")
# The last is a member's definition outside its class.
HIDDEN = re.compile(r"\boverride\b|= delete|^friend |^(virtual )?~|^[^(=]* \w+::\w+\(")
# A comment above other declarations does not cover a comparison or a constant member.
UNRELATED = re.compile(r"operator==.*= default|^const [^(]*$")


@dataclass
class Entry:
    """Declarations under one comment, and the members of those that are classes."""

    comment: str = ""
    protected: bool = False
    declarations: list[str] = field(default_factory=list)
    members: list["Entry"] = field(default_factory=list)


def depth(code: str) -> int:
    return sum(map(code.count, "({")) - sum(map(code.count, ")}"))


def statement(first: str, lines: Iterator[str]) -> list[str]:
    """All the lines of the declaration that starts with `first`, with its body."""
    taken = [first]
    while True:
        code = "".join(line.partition("//")[0].strip() for line in taken)
        if depth(code) == 0 and code.endswith((";", "}")):
            return taken
        taken.append(next(lines))


def signature(code: str) -> str:
    """A declaration without its body, its member initializers and its constraints."""
    code = re.sub(r"\s+", " ", code).replace("( ", "(").replace("{ ", "{")
    code = re.sub(r",? \};", "};", code)
    code = re.sub(r"requires\(.*?\) (?=explicit)", "", code)
    if code.startswith("enum "):
        return re.sub(r" : \w+", "", code).rstrip(";")
    for end in re.finditer(r"(?<!=) \{|(?<=\)) : |;", code):
        if depth(code[: end.start()]) == 0:
            return code[: end.start()].replace(" : public ", " : ")
    raise ValueError(f"cannot read {code}")


def entries(source: list[str], access: str = "public") -> list[Entry]:
    """What a namespace's or a class's lines declare."""
    found = [Entry()]
    lines = map(str.strip, source)
    for line in lines:
        if line.startswith("//"):
            if found[-1].declarations:
                found.append(Entry())
            found[-1].comment = f"{found[-1].comment} {line.lstrip('/ ')}".strip()
            continue
        if line in ("", "public:", "protected:", "private:"):
            access = line.rstrip(":") or access
            found.append(Entry())
            continue
        taken = statement(line, lines)
        declaration = signature(" ".join(part.partition("//")[0] for part in taken))
        if access == "private" or FORWARD.fullmatch(line) or HIDDEN.search(declaration):
            if not found[-1].declarations:
                found[-1] = Entry()
            continue
        entry = found[-1]
        if kind := CLASS.match(declaration):
            body = taken[2 if kind[1] else 1 : -1]
            entry.members += entries(body, "private" if kind[2] == "class" else "public")
        elif "///<" in taken[-1]:
            if not entry.comment or entry.declarations:
                found.append(entry := Entry())
            entry.comment = f"{entry.comment} {taken[-1].partition('///< ')[2]}".strip()
            found.append(Entry())
        elif entry.declarations and UNRELATED.search(declaration):
            found.append(entry := Entry())
        entry.declarations.append(declaration.removesuffix(" = default"))
        entry.protected = access == "protected"
    return [entry for entry in found if entry.declarations or entry.comment]


def bullets(listed: list[Entry], indent: str = "") -> Iterator[str]:
    """A line for each entry; neighbours without a comment share one."""
    merged: list[Entry] = []
    for entry in listed:
        last = merged[-1] if merged else None
        if last and not (last.comment or entry.comment) and last.protected == entry.protected:
            last.declarations += entry.declarations
        else:
            merged.append(entry)
    for entry in merged:
        names = [f"`{declaration}`" for declaration in entry.declarations]
        start = f"{indent}- {'(protected) ' if entry.protected else ''}"
        if entry.comment and len(names) > 2 and not entry.members:
            yield start + entry.comment
            yield from (f"{indent}  - {name}" for name in names)
        else:
            yield start + ": ".join(filter(None, [", ".join(names), entry.comment]))
            yield from bullets(entry.members, indent + "  ")


def section(header: Path) -> Iterator[str]:
    text = re.sub(r"^#.*\n", "", header.read_text(), flags=re.M)
    text = re.sub(r"^namespace (stepgrad::)?detail \{\n.*?^\}( .*?)?$", "", text, flags=re.M | re.S)
    # The text before the first namespace, then each namespace's name and content.
    above, *parts = re.split(r"^namespace ([\w:]+) \{$", text, flags=re.M)
    yield f"\n## {header.parent.name}/{header.name}"
    outer = parts[0]
    for name, content in zip(parts[::2], parts[1::2], strict=True):
        comment = " ".join(entry.comment for entry in entries(above.splitlines()))
        yield f"\nIn `{name if name == outer else f'{outer}::{name}'}`. {comment}".rstrip() + "\n"
        # A last paragraph that is a comment belongs to the namespace that follows.
        content, _, above = content.partition("}  // namespace")[0].rpartition("\n\n")
        if not above.startswith("//"):
            content, above = f"{content}\n\n{above}", ""
        listed = entries(content.splitlines())
        for entry in listed:
            if not entry.comment:
                sys.exit(f"error: {header}: {entry.declarations[0]} has no comment")
        yield from bullets(listed)


def reference() -> str:
    lines = [INTRODUCTION, "| module | headers |", "|---|---|"]
    sections: list[str] = []
    for module in MODULES:
        headers = sorted((ROOT / module / "include" / "stepgrad" / module).glob("*.hpp"))
        links = [f"[{h.stem}](#{module}{h.stem}hpp)" for h in headers]
        lines.append(f"| `{module}` | {', '.join(links)} |")
        sections += [line for header in headers for line in section(header)]
    return "\n".join(lines + sections) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "api.md")
    parser.parse_args().output.write_text(reference())


if __name__ == "__main__":
    main()
