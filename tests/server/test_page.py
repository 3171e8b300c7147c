"""The page in headless Chromium. `make test-browser` leaves its screenshots in build/."""

import shutil

import pytest

from tests.helpers import ROOT
from tests.server.conftest import KEY
from tests.stubs import bundled

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.browser

TEXT = "I like tea. Где вокзал? Type <img src=x onerror=alert(1)> here."
DROP = """() => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File(["I like tea."], "<b>note.txt"));
  dispatchEvent(new DragEvent("drop", { dataTransfer, cancelable: true }));
}"""


@pytest.mark.parametrize(("width", "scheme"), [(1100, "light"), (340, "dark")])
def test_typing_the_dial_and_a_dropped_file_by_keyboard(url, width, scheme):
    with playwright.sync_playwright() as driver:
        # No name resolves, so the browser reaches this server alone.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": width, "height": 760}, color_scheme=scheme)
        asked, faults = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(url)
        expect, translation = playwright.expect, page.get_by_role("region", name="Translation")
        expect(page.get_by_label("API key")).to_be_visible()
        page.keyboard.type(TEXT)
        expect(page.get_by_role("status")).to_contain_text("api_key")
        page.keyboard.press("Shift+Tab")
        page.keyboard.type(KEY)
        expect(translation).to_have_text(bundled().translate([TEXT])[0])
        expect(page.locator("li").first).to_contain_text("8 of 8 heads")
        expect(page.locator("li.doubtful").first).to_contain_text("language")
        page.screenshot(path=ROOT / "build" / f"page-{width}.png", full_page=True)
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("End")
        expect(page.locator("li").first).to_contain_text("2 of 8 heads")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.evaluate(DROP)
        with page.expect_download() as download:
            page.get_by_role("link").press("Enter")
        assert download.value.path().read_text("utf-8").startswith("Me ")
        assert (faults, page.locator("img").count()) == ([], 0)
        assert all(address.startswith(url) for address in asked)
