"""The manual's links and paths lead somewhere, and its index lists every page."""

import re

import pytest

from tests.docs.manual import (
    DOCS,
    PAGES,
    ROOT,
    blocks,
    commands,
    inline_code,
    name,
    prose,
)

SOURCE = ROOT / "daemon/samebits_daemon"
# Folders that a command writes, or that are relative to another folder on the same page.
NOT_IN_THE_REPOSITORY = (
    *("bug/", "monday/", "workload/", "running/", "dist/", "deploy/secrets"),
    *("provisioning/", "dashboards/", "service/samebits", "cronjob/", "CPX/"),
)

each_page = pytest.mark.parametrize("page", PAGES, ids=name)


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_no_link_is_broken(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_the_index_and_that_lists_every_page():
    index = DOCS / "README.md"
    assert "docs/README.md" in links(ROOT / "README.md")
    assert set(DOCS.rglob("*.md")) - {index} <= {DOCS / link for link in links(index)}


@each_page
def test_every_path_and_module_exists(page):
    code = " ".join([*inline_code(page), *(command for command, _ in commands(page))])
    paths = re.findall(r"(?:^|(?<=[ =]))[A-Za-z_]+/[\w./-]*", code)
    missing = [
        path
        for path in paths
        if not path.startswith(NOT_IN_THE_REPOSITORY)
        and not any(any(folder.glob(re.sub("-$", "-*", path))) for folder in (ROOT, SOURCE))
    ]
    modules = re.findall(r"-m (tests[\w.]+)", code)
    missing += [each for each in modules if not (ROOT / f"{each.replace('.', '/')}.py").exists()]
    assert missing == []


@each_page
def test_no_command_can_hide_in_an_unmarked_block(page):
    assert {language for language, _ in blocks(page)} <= {"sh", "console", "python", "toml", "text"}
    assert re.findall(r"\n\n {4}\S.*", prose(page)) == []


def test_the_source_and_the_deployment_files_name_pages_that_exist():
    files = [ROOT / "Makefile", *SOURCE.rglob("*.py"), *(ROOT / "deploy").rglob("*.[ty]*ml")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert len(named) > 3
    assert [page for page in named if not (ROOT / page).exists()] == []
