"""A report's page, as a reader uses it."""

import itertools
from urllib.parse import parse_qsl, urlsplit

from selenium.webdriver import ActionChains
from selenium.webdriver.support.ui import Select, WebDriverWait

from samebits_daemon.report.page.sweep import sweep_page

_IS_SEEN = """const element = document.querySelector(arguments[0]);
    const {left, top, right, bottom} = element.getBoundingClientRect();
    return [[left + 6, top + 6], [right - 6, bottom - 6]].every(
        corner => element.contains(document.elementFromPoint(...corner)))"""


class Page:
    def __init__(self, browser, folder):
        self.browser = browser
        self.files = (folder / f"{number}.html" for number in itertools.count())
        self.run = browser.execute_script

    def open(self, grid, **options):
        file = next(self.files)
        file.write_text(sweep_page(grid, **options), encoding="utf-8")
        self.browser.get(file.as_uri())

    def follow(self, address):
        """As in a new tab."""
        self.browser.get("about:blank")
        self.browser.get(address)

    def address(self):
        return dict(parse_qsl(urlsplit(self.browser.current_url).fragment))

    def search(self, text):
        self.run("document.querySelector('[type=search]').select()")
        self.one("[type=search]").send_keys(text)

    def cell(self, start):
        """The cell whose description starts so."""
        return self.one(f"td[title^='{start}']")

    def selected(self):
        return self.one("[aria-selected]").get_dom_attribute("title")

    def is_seen(self, selector):
        """Whether all of it is on the screen, and nothing covers it."""
        return self.run(_IS_SEEN, selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.run(script, selector)

    def rows(self):
        """Each workload of the heat map, with what its cells show."""
        script = """return [...document.querySelectorAll('.heat tbody tr')].map(row =>
            [...row.querySelectorAll('th, [role=gridcell]')].map(cell => cell.textContent))"""
        return {name: " ".join(cells) for name, *cells in self.run(script)}

    def choose(self, menu, text):
        Select(self.one(f"select[name={menu}]")).select_by_visible_text(text)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def unfold(self):
        self.run("document.querySelectorAll('details').forEach(each => each.open = true)")
        waiting = ".list > details:not(:has(.inside))"
        WebDriverWait(self.browser, 60, 0.05).until(lambda _: not self.texts(waiting))
