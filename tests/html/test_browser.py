"""The page in a real Chromium."""

import re

import pytest
from playwright.sync_api import sync_playwright

from tests.engine.helpers import client
from tests.html import pages

pytestmark = pytest.mark.slow

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# The texts of a chart that reach outside it.
CLIPPED = """figures => figures.flatMap(figure => {
    const frame = figure.querySelector("svg").getBoundingClientRect();
    return [...figure.querySelectorAll("text")].filter(text => {
        const box = text.getBoundingClientRect();
        return box.left < frame.left - 2 || box.right > frame.right + 2
            || box.top < frame.top - 2 || box.bottom > frame.bottom + 2;
    }).map(text => text.textContent);
})"""


@pytest.fixture
def tab():
    program = client("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE, timeout=300_000)
        opened = browser.new_page(offline=True)
        opened.set_default_timeout(300_000)
        yield opened
        browser.close()


def visit(tab, file):
    """What the page fetched or complained of, besides itself."""
    happened = []
    tab.on("request", lambda request: happened.append(request.url))
    tab.on("console", lambda message: happened.append(message.text))
    tab.on("pageerror", lambda error: happened.append(str(error)))
    tab.goto(file.as_uri())
    return [each for each in happened if not each.startswith(("data:", file.as_uri()))]


def test_it_shows_everything_with_no_network_on_any_screen(project, tab):
    pages.compare_training(project)

    assert visit(tab, project.folder / "page.html") == []

    assert tab.locator("h2").all_inner_texts() == [
        "Cause",
        "Dumped tensors",
        "Loss",
        "Draws by process and generator",
        "Draws around the divergence",
        "Environments",
        "Runs",
    ]
    charts = tab.locator("figure > svg").all()
    assert [chart.bounding_box()["height"] > 100 for chart in charts] == [True] * 3
    assert tab.locator("figure").evaluate_all(CLIPPED) == []
    assert not tab.locator("details table").is_visible()
    tab.locator("summary").click()
    assert tab.locator("details table").is_visible()
    for width in (1280, 400):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_names_stay_text_even_without_the_security_policy(project, tab):
    pages.compare_marked_up(project)
    file = project.folder / "page.html"
    bare, removed = re.subn(r"<meta http-equiv[^>]*>", "", file.read_text(encoding="utf-8"))
    file.write_text(bare, encoding="utf-8")

    assert (removed, visit(tab, file)) == (1, [])

    assert tab.title().startswith("detlint: ")
    assert tab.locator("script, img, i, u, [onclick]").count() == 0
    assert pages.MARKUP in tab.locator("#cause").inner_text()
