"""Fitting sections of any length onto one screen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.text import Text

from samebits_daemon.model.names import count
from samebits_daemon.report.words import one_line

LINES = 40
CLOSING_LINES = 5


@dataclass(eq=False)
class Section:
    """A list of items, of which the first `shown` are drawn."""

    size: int
    draw: Callable[[int], RenderableType]
    noun: str  # what its items are called when some are left out; its first word takes the plural
    share: int = 1  # the items that it may add in each turn
    shown: int = 0

    def left_out(self) -> str:
        head, space, rest = self.noun.partition(" ")
        return count(self.size - self.shown, head) + space + rest


def drawn(sections: Sequence[Section]) -> list[RenderableType]:
    return [section.draw(section.shown) for section in sections if section.shown]


class Screen:
    """Draws for one console. With `everything`, nothing is cut or left out."""

    def __init__(self, console: Console, *, everything: bool) -> None:
        self.console = console
        self.everything = everything
        self.was_cut = False
        self._crowded = False

    def paragraph(
        self, text: str, *, lines: int, label: Text | None = None, indent: int = 0, style: str = ""
    ) -> RenderableType:
        """Users' text, wrapped to the right of a label or an indent, in at most `lines` lines."""
        margin = label.copy() if label else Text()
        margin.pad_right(max(indent - margin.cell_len, 0))
        width = max(self.console.width - margin.cell_len, 10)
        if self._crowded:
            lines = (lines + 1) // 3 or 1
        if not self.everything:
            text = text[: 4 * width * lines]  # no need to wrap what cannot be shown
        wrapped = list(Text(one_line(text), style).wrap(self.console, width, overflow="fold"))
        if wrapped[lines:] and not self.everything:
            self.was_cut = True
            del wrapped[lines:]
            wrapped[-1].truncate(width - 4, overflow="crop")
            wrapped[-1].rstrip()
            wrapped[-1].append(" ...")
        margins = [margin] + [Text(" " * margin.cell_len)] * (len(wrapped) - 1)
        return Group(*(Text.assemble(*line) for line in zip(margins, wrapped, strict=True)))

    def cell(self, text: str, width: int) -> Text:
        """Users' text for a table. A long one keeps both its ends, which tell names apart."""
        text = one_line(text)
        width //= 2 if self._crowded else 1
        if cell_len(text) > width and not self.everything:
            self.was_cut = True
            half = (width - 3) // 2
            text = f"{text[:half]}...{text[-half:]}"
        return Text(text)

    def height(self, renderable: RenderableType) -> int:
        return len(self.console.render_lines(renderable, pad=False))

    def fit(self, by_priority: Sequence[Section], room: int, *if_room: Section) -> None:
        """Give every section its first item, then add items to each in turn while there is room."""
        if self.everything:
            for section in (*by_priority, *if_room):
                section.shown = section.size
            return
        was_cut = self.was_cut
        heights = dict.fromkeys([*by_priority, *if_room], 0)

        def grow(section: Section, limit: float) -> bool:
            if section.shown == section.size:
                return False
            height = self.height(section.draw(section.shown + 1))
            if sum(heights.values()) - heights[section] + height > limit:
                return False
            heights[section] = height
            section.shown += 1
            return True

        firsts = Group(*(section.draw(1) for section in by_priority if section.size))
        self._crowded = self.height(firsts) > room  # then long texts are cut shorter
        for section in by_priority:
            grow(section, math.inf)
        while sum(grow(section, room) for section in by_priority for _ in range(section.share)):
            pass
        while any(grow(section, room) for section in if_room):
            pass
        self.was_cut = was_cut  # trial drawings do not count

    def close(
        self,
        parts: Sequence[RenderableType],
        verdict: Text,
        unseen_findings: int,
        sections: Sequence[Section],
        show_all: str,
    ) -> str:
        """The whole text. It ends with what was left out, and then the command `show_all`."""
        left_out = [count(unseen_findings, "finding")] if unseen_findings else []
        left_out += [section.left_out() for section in sections if section.shown < section.size]
        if left_out:
            verdict = verdict + f" Not shown: {', '.join(left_out)}."
        text = to_text(self.console, Group(*parts, Text(), verdict))
        if left_out or self.was_cut:
            # On a line of its own and never wrapped, so that it can be copied.
            text += f"See it all: {one_line(show_all)}\n"
        return text


def to_text(console: Console, renderable: RenderableType) -> str:
    with console.capture() as capture:
        console.print(renderable)
    return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())
