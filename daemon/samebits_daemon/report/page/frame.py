"""The parts that all pages share. A page is one file, with its style and script inside."""

import json
from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from urllib.parse import quote
from xml.etree.ElementTree import Element, tostring

from samebits_daemon.report.markup import Content, tag

_STYLES = ("theme.css", "page.css", "map.css")
_SCRIPTS = (
    "elements.js",
    "address.js",
    "search.js",
    "findings.js",
    "gaps.js",
    "cell.js",
    "map.js",
    "errors.js",
    "main.js",
)


@cache
def _asset(*names: str) -> str:
    folder = files(__package__) / "assets"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


@cache
def policy() -> str:
    """The Content-Security-Policy. Only our own style and script run, even if escaping fails."""
    return (
        f"default-src 'none'; style-src {_hash(_asset(*_STYLES))};"
        f" script-src {_hash(_asset(*_SCRIPTS))}; img-src data:; base-uri 'none';"
        " form-action 'none'; require-trusted-types-for 'script'"
    )


def _unescaped(name: str, source: str, **attributes: str) -> Element:
    element = Element(name, attributes)
    element.text = source
    return element


def document(title: str, *body: Content, data: object = None) -> str:
    """With `data`, the page has the script that draws it."""
    icon = b64encode(_asset("icon.svg").encode()).decode()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy()),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", name="referrer", content="no-referrer"),
        tag("title", f"{title} - samebits"),
        tag("link", rel="icon", href=f"data:image/svg+xml;base64,{icon}"),
        _unescaped("style", _asset(*_STYLES)),
    )
    scripts = []
    if data is not None:
        # With no `<` in it, nothing in the data can end its element.
        text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
        scripts = [
            _unescaped("script", text, type="application/json", id="data"),
            _unescaped("script", _asset(*_SCRIPTS), type="module"),
        ]
    page = tag("html", head, tag("body", body, scripts), lang="en")
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def top_bar(*links: Content, home: str | None) -> Element:
    """`home` is the address of the daemon's list of sweeps."""
    name = tag("a.brand", "samebits", href=home) if home else tag("span.brand", "samebits")
    back = tag("a.back", "Sweeps", href=home) if home else None
    return tag("header.top", tag("div.inner", name, back, links))


def sweep_address(sweep_id: str, home: str) -> str:
    """Relative, to work behind a proxy."""
    return f"{home}sweeps/{quote(sweep_id, safe='')}"


def section(anchor: str, title: str, *content: Content, lead: str = "") -> Element:
    heading = tag("h2", title, id=f"{anchor}-title")
    lines = tag("p.lead", lead) if lead else None
    return tag("section", heading, lines, content, id=anchor, aria_labelledby=f"{anchor}-title")


def table(header: list[str], rows: list[list[Content]], *, numbers: range = range(0)) -> Element:
    """`numbers` are the columns that are aligned right."""

    def cells(kind: str, row: list[Content]) -> Element:
        return tag("tr", (tag(kind + ".number" * (n in numbers), c) for n, c in enumerate(row)))

    body = tag("tbody", (cells("td", row) for row in rows))
    whole = tag("table.plain", tag("thead", cells("th", list(header))), body)
    return tag("div.card.scrolls", whole, tabindex=0)


def moment(when: datetime) -> Element:
    """In UTC, since the page may be read in any time zone."""
    when = when.astimezone(UTC)
    return tag("time", f"{when:%Y-%m-%d %H:%M} UTC", datetime=when.isoformat(timespec="seconds"))
