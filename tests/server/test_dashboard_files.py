import json
import re
import subprocess
import sys

import yaml

from tests.server.dashboards import BOARDS, GRAFANA, PANELS

GREY, BLUE = "#808080", "#0072B2"


def styles(panel):
    yield panel["fieldConfig"]["defaults"]
    for override in panel["fieldConfig"]["overrides"]:
        yield {each["id"]: each["value"] for each in override["properties"]}


def test_a_missing_value_is_grey_and_says_so():
    for panel in PANELS.values():
        assert panel["fieldConfig"]["defaults"]["noValue"] in (
            "no data",
            "unknown",
            "none listed",
        )
        for style in styles(panel):
            if "thresholds" in style:
                assert style["thresholds"]["steps"][0] == {"value": None, "color": GREY}
        if panel["type"] in ("stat", "table"):
            assert all(target["instant"] for target in panel["targets"])


def test_every_colour_is_safe_for_the_colour_blind():
    okabe_ito = {BLUE, "#56B4E9", "#E69F00", "#D55E00", "#009E73", "#CC79A7", "#F0E442"}
    colours = re.findall(r'"(?:color|fixedColor)": "(.*?)"', json.dumps(BOARDS))
    assert set(colours) == okabe_ito | {GREY}
    for panel in PANELS.values():
        if panel["type"] != "table":  # whose cells have no colour by default
            assert panel["fieldConfig"]["defaults"]["color"]["mode"] in ("fixed", "thresholds")


def test_links_lead_to_a_dashboard_and_its_variables():
    variables = {b["uid"]: {v["name"] for v in b["templating"]["list"]} for b in BOARDS.values()}
    urls = [link["url"] for p in PANELS.values() for s in styles(p) for link in s.get("links", ())]
    assert urls
    for url in urls:
        given = dict(re.findall(r"var-(\w+)=([^&]*)", url))
        assert given.keys() <= variables[re.match(r"/d/([\w-]+)\?", url)[1]]
        assert all(value.endswith(":percentencode}") for value in given.values())


def test_the_provisioning_files_are_what_the_docs_describe():
    def provisioned(kind, key):
        text = (GRAFANA / f"provisioning/{kind}/samebits.yml").read_text()
        (only,) = yaml.safe_load(text)[key]
        return only

    page = (GRAFANA.parents[1] / "docs/reference/metrics.md").read_text()
    assert f"`{provisioned('dashboards', 'providers')['options']['path']}`" in page
    assert f"`{provisioned('datasources', 'datasources')['url'].strip('${}')}`" in page


def test_the_json_is_what_its_source_gives(tmp_path):
    subprocess.run([sys.executable, "-B", GRAFANA / "source", tmp_path], check=True)
    fresh = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert fresh == BOARDS, "run `python deploy/grafana/source`"
