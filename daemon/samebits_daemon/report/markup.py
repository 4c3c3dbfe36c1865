"""Builds HTML and XML as trees, so that no text is ever pasted into markup."""

from collections.abc import Iterable
from typing import TypeAlias
from xml.etree.ElementTree import Element

from samebits_daemon.report.words import printable

Content: TypeAlias = "Element | str | Iterable[Content] | None"


def visible(text: str) -> str:
    """Escape characters that XML forbids or that could reorder text. Newlines are kept."""
    return "\n".join(map(printable, text.split("\n")))


def tag(kind: str, /, *content: Content, **attributes: object) -> Element:
    """`kind` may end in classes, as in `p.note`. In an attribute's name, `_` stands for `-`."""
    name, *classes = kind.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        if value is not None:
            element.set(key.replace("_", "-"), visible(str(value)))
    _append(element, content)
    return element


def _append(parent: Element, content: Content) -> None:
    if isinstance(content, Element):
        parent.append(content)
    elif isinstance(content, str) and len(parent):
        parent[-1].tail = (parent[-1].tail or "") + visible(content)
    elif isinstance(content, str):
        parent.text = (parent.text or "") + visible(content)
    elif content is not None:
        for each in content:
            _append(parent, each)
