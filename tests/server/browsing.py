"""The page in headless Chromium. `make test-browser` leaves its screenshots in build/."""

import pytest

from tests.helpers import ROOT
from tests.stubs import bundled

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=30_000)

TEA, STATION = "I like tea.", "Where is the station?"
DOUBTFUL = "Где вокзал?"
SUBTITLES = "".join(
    f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\n{text}\n\n"
    for n, text in enumerate([TEA, DOUBTFUL], 1)
)
DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, text] of files) dataTransfer.items.add(new File([text], name));
  dispatchEvent(new DragEvent("drop", { dataTransfer, cancelable: true }));
}"""


def translated(text, **options):
    return bundled().translate([text], **options)[0]


def as_file(name, content):
    data = content.encode() if isinstance(content, str) else content
    return {"name": name, "mimeType": "", "buffer": data}


class Page:
    """The page in a new tab, with its main parts. It shares a browser only with one `beside` it."""

    def __init__(self, browser, server, width=1100, beside=None, **options):
        size = {"width": width, "height": 760}
        self.context = beside.context if beside else browser.new_context(viewport=size, **options)
        self.tab = tab = self.context.new_page()
        self.url, self.asked, self.faults = server.url, [], []
        tab.on("request", lambda request: self.asked.append(request.url))
        tab.on("pageerror", lambda error: self.faults.append(error))
        self.source = tab.get_by_label("Text", exact=True)
        self.translation = tab.get_by_role("region", name="Translation")
        self.status, self.files = tab.locator("#status"), tab.locator(".file")
        tab.goto(server.url)
        expect(tab.get_by_label("Translate into")).not_to_be_empty()

    def button(self, name):
        return self.tab.get_by_role("button", name=name)

    def alert(self, text):
        return self.tab.get_by_role("alert").filter(has_text=text)

    def translate(self, text):
        self.source.fill(text)
        expect(self.translation).to_have_text(translated(text))

    def pick(self, name, content):
        with self.tab.expect_file_chooser() as chooser:
            self.button("Translate files").click()
        chooser.value.set_files(as_file(name, content))

    def retry(self):
        """End any wait for the server. The button for that is gone if the wait ends by itself."""
        self.tab.evaluate("dispatchEvent(new Event('online'))")

    def choose(self, source, target):
        self.tab.get_by_label("Translate from").select_option(source)
        self.tab.get_by_label("Translate into").select_option(target)

    def add_term(self, source, target):
        if self.tab.locator("#glossary").is_hidden():
            self.button("Glossary").click()
        self.tab.get_by_label("Term", exact=True).last.fill(source)
        self.tab.get_by_label("Its translation").nth(-2).fill(target)

    def terms(self):
        return self.tab.locator("#terms input").evaluate_all("(all) => all.map((i) => i.value)")

    def download(self, row):
        with self.tab.expect_download() as download:
            row.get_by_role("link").press("Enter")
        return download.value.suggested_filename, download.value.path().read_text("utf-8")

    def hold(self, route):
        """Hold back requests to a route, and give a function that waits for the nth of them."""
        held = []
        self.tab.route(self.url + route, lambda request: held.append(request))

        def nth(n):
            for _ in range(1000):
                if len(held) > n:
                    break
                self.tab.wait_for_timeout(30)
            return held[n]

        return nth

    def screenshot(self, name, **options):
        self.tab.screenshot(path=ROOT / "build" / f"page-{name}.png", **options)
