"""Grafana's JSON for the kinds of panel that the dashboards use.

Two rules hold for all of them. The colours are Okabe and Ito's, which people with the common kinds
of colour blindness tell apart, and a word or number always stands beside them. A missing value is
grey and says so.
"""

from dataclasses import dataclass, field

BLUE, SKY, ORANGE, VERMILION = "#0072B2", "#56B4E9", "#E69F00", "#D55E00"
TEAL, PURPLE, YELLOW, GREY = "#009E73", "#CC79A7", "#F0E442", "#808080"
SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_LINK = {"icon": "dashboard", "tooltip": "", "tags": []}
_LINK |= dict.fromkeys(("asDropdown", "targetBlank", "includeVars", "keepTime"), False)


@dataclass(frozen=True)
class Figure:
    """A query, and how its values are shown."""

    name: str
    query: str
    unit: str = "none"
    above_zero: str = ""  # the colour of a value over 0, if 0 is the good one
    words: dict[int, tuple[str, str]] = field(default_factory=dict)  # a value's text and colour

    @property
    def judged(self):
        return bool(self.above_zero or self.words)

    def style(self):
        # Grafana gives a missing value the first step's colour.
        steps = [{"value": None, "color": GREY}]
        if self.above_zero:
            steps += [{"value": 0, "color": BLUE}, {"value": 1e-30, "color": self.above_zero}]
        words = {
            str(value): {"text": text, "color": colour, "index": index}
            for index, (value, (text, colour)) in enumerate(self.words.items())
        }
        return {
            "unit": self.unit,
            "noValue": "no data",
            "color": {"mode": "thresholds"},
            "thresholds": {"mode": "absolute", "steps": steps},
            "mappings": [{"type": "value", "options": words}] if words else [],
        }


def stat(figure, description):
    # An instant query: the last value of a range would outlive a daemon that has died.
    return _panel("stat", figure.name, description, [figure], figure.style(), instant=True) | {
        "options": {
            "colorMode": "background" if figure.judged else "none",
            "graphMode": "none",
            "textMode": "value",
            "reduceOptions": {"calcs": ["last"], "values": False},
        }
    }


def table(title, description, *figures, labels=(), link_to=None, sort_by="", empty="no data"):
    """A column for each label and figure. A figure with no name gives only its labels.

    The figures share their unit and words: Grafana's published schema takes only objects as a
    column's own settings, and the dashboards keep within it.
    """
    panel = _panel("table", title, description, figures, {}, instant=True)
    columns = {}
    for target, figure in zip(panel["targets"], figures, strict=True):
        target["format"] = "table"
        columns[f"Value #{target['refId']}" if figures[1:] else "Value"] = figure
    shared = {key: figures[0].style()[key] for key in ("unit", "mappings")}
    overrides = []
    for figure in figures:
        style = figure.style()
        if any(style[key] != value for key, value in shared.items()):
            raise ValueError(f"{title}: {figure.name} needs a table of its own")
        cell = {"type": "color-background", "mode": "basic"} if figure.judged else {"type": "auto"}
        if figure.name:
            own = {key: style[key] for key in ("color", "thresholds")}
            overrides.append(_override(figure.name, **own, **{"custom.cellOptions": cell}))
    shared |= {"noValue": empty, "links": [link_to] if link_to else []}
    hidden = ["Time", "__name__", "job", "instance"]
    hidden += [column for column, figure in columns.items() if not figure.name]
    organize = {
        "excludeByName": dict.fromkeys(hidden, True),
        "indexByName": {name: index for index, name in enumerate([*labels, *columns])},
        "renameByName": {column: figure.name for column, figure in columns.items() if figure.name},
    }
    return panel | {
        "fieldConfig": {
            "defaults": shared | {"custom": {"filterable": True}},
            "overrides": overrides,
        },
        "options": {"sortBy": [{"displayName": sort_by, "desc": True}] if sort_by else []},
        "transformations": [
            {"id": "merge", "options": {}},
            {"id": "organize", "options": organize},
        ],
    }


def lines(figure, description, by="", colours=()):
    """Only for a label whose values are known: Grafana's own palette pairs red with green."""
    style = figure.style() | {
        "min": 0,
        "color": {"mode": "fixed", "fixedColor": PURPLE if by else SKY},
        "custom": {"lineInterpolation": "stepAfter", "lineWidth": 2, "spanNulls": False},
    }
    panel = _panel("timeseries", figure.name, description, [figure], style, by=by)
    panel["fieldConfig"]["overrides"] = [
        _override(name, color={"mode": "fixed", "fixedColor": colour})
        for name, colour in dict(colours).items()
    ]
    legend = {"showLegend": bool(by), "displayMode": "list", "placement": "bottom"}
    return panel | {"options": {"legend": legend, "tooltip": {"mode": "multi", "sort": "desc"}}}


def timeline(figure, description, by):
    """A named row for each value of a label, empty where there was no data."""
    # Coloured by thresholds, the panel would show their ranges in place of the words.
    style = figure.style() | {"color": {"mode": "fixed", "fixedColor": GREY}}
    panel = _panel("state-timeline", figure.name, description, [figure], style, by=by)
    legend = {"showLegend": True, "displayMode": "list", "placement": "bottom"}
    return panel | {"options": {"mergeValues": True, "showValue": "auto", "legend": legend}}


def variable(name, series):
    """One value at a time, so that it is matched as text and never as a pattern."""
    query = f"label_values({series}, {name})"
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": SOURCE,
        "query": query,
        "definition": query,
        "multi": False,
        "includeAll": False,
        "refresh": 2,  # whenever the time range changes
        "sort": 1,
    }


def link(uid, **values):
    """To another dashboard, with its variables set."""
    chosen = "".join(f"&var-{name}=${{{text}:percentencode}}" for name, text in values.items())
    url = f"/d/{uid}?${{__url_time_range}}&${{datasource:queryparam}}{chosen}"
    return _LINK | {"type": "link", "title": "Open", "url": url}


def dashboard(uid, title, description, variables, rows):
    """Each row is its height, and then panels that share its width."""
    panels, top = [], 0
    for height, *row in rows:
        width = 24 // len(row)
        for index, panel in enumerate(row):
            place = {"x": index * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place} | panel)
        top += height
    source = {"type": "datasource", "name": "datasource", "label": "Source", "query": "prometheus"}
    others = _LINK | {"type": "dashboards", "title": "samebits", "tags": ["samebits"]}
    others |= {"keepTime": True}
    return {
        "uid": uid,
        "title": title,
        "description": description,
        "tags": ["samebits"],
        "schemaVersion": 39,
        "time": {"from": "now-7d", "to": "now"},
        "refresh": "1m",
        "graphTooltip": 1,
        "annotations": {"list": []},
        "links": [others],
        "templating": {"list": [source, *variables]},
        "panels": panels,
    }


def _panel(kind, title, description, figures, style, *, instant=False, by=""):
    targets = [
        {
            "refId": chr(ord("A") + index),
            "datasource": SOURCE,
            "expr": figure.query,
            "instant": instant,
            "range": not instant,
            "legendFormat": f"{{{{{by}}}}}" if by else figure.name,
        }
        for index, figure in enumerate(figures)
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": style, "overrides": []},
    }


def _override(name, **properties):
    return {
        "matcher": {"id": "byNames", "options": {"mode": "include", "names": [name]}},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }
