"""Reads the manual: its pages, and the commands and files that they show."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
GUIDES = [ROOT / "README.md", DOCS / "getting-started.md", *sorted(DOCS.glob("guides/*.md"))]

_BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


def name(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    """Each fenced block's language and text."""
    return [
        (language, textwrap.dedent(text)) for language, text in _BLOCK.findall(page.read_text())
    ]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def inline_code(page):
    return [" ".join(text.split()) for text in re.findall(r"`([^`]+)`", prose(page))]


def commands(page):
    """Each shell command, with the exit status that its comment promises."""
    for language, text in blocks(page):
        lines = re.sub(r"\\\n +", "", text).splitlines()
        if language == "console":
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        for line in filter(None, lines) if language in ("sh", "console") else ():
            command, _, comment = line.partition(" # ")
            status = re.fullmatch(r"exits (\d+)", comment)
            yield command.strip(), int(status[1]) if status else 0


def example_files():
    """The Python blocks whose first line gives their file name."""
    return {
        first_line[1]: text
        for page in GUIDES
        for language, text in blocks(page)
        if language == "python" and (first_line := re.match(r"# (\w+\.py)\n", text))
    }
