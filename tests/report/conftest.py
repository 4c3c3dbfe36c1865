import pytest

from tests.report.browser import DESKTOP, chromium, firefox
from tests.report.page import Page

# These run in Firefox under `make test` too. Its other tests are slow ones.
CORE = ("test_a_search_for_an_id", "test_a_section_keeps", "test_the_cell_and_its_panel")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "[firefox" in item.name and not item.name.startswith(CORE):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def page(browser, tmp_path):
    browser.resize(*DESKTOP)
    yield Page(browser, tmp_path)
    assert browser.complaints() == []
