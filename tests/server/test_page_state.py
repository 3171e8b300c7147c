"""Nothing that a person has made on the page is lost, whatever else changes."""

import threading

import pytest

from dhaa_jax.server.models import ServedModel
from tests.server.browsing import (
    DOUBTFUL,
    STATION,
    SUBTITLES,
    TEA,
    as_file,
    expect,
    translated,
)
from tests.server.conftest import KEY, PATIENCE, stub_model
from tests.server.test_files import FINISHED_PO, docx_with_a_comment, numbered
from tests.stubs import bundled_pipeline

pytestmark = pytest.mark.browser


def test_a_picked_wording_stays_while_its_sentence_does(serve, visit):
    server = serve(ServedModel(bundled_pipeline(), "en", "es"), stub_model("en", "fr"))
    page = visit(server)
    page.translate(f"{TEA} {STATION}")
    page.translation.get_by_text(translated(STATION)).click()
    option = page.tab.locator("#alternatives button").nth(1)
    wording = option.text_content()
    option.click()

    def stays(change):
        with page.tab.expect_response(lambda r: r.url.endswith("/translate") and r.ok):
            change()
        expect(page.translation).not_to_have_attribute("aria-busy", "true")
        expect(page.translation.locator(".picked")).to_have_text(wording)

    stays(lambda: page.add_term("tea", "mate"))
    expect(page.translation).to_contain_text("mate")
    stays(lambda: page.tab.get_by_label("Speed").press("End"))
    dial = page.tab.get_by_label("Speed").input_value()
    page.choose("en", "fr")
    expect(page.translation).to_have_attribute("lang", "fr")
    expect(page.translation.locator(".picked")).to_have_count(0)
    stays(lambda: page.choose("auto", "es"))
    stays(lambda: page.choose("en", "es"))
    stays(page.tab.reload)
    expect(page.tab.get_by_label("Speed")).to_have_value(dial)

    server.stop()
    page.source.fill(f"{STATION} Go.")
    expect(page.alert("not answering")).to_be_visible()
    server.start(keys=[KEY])
    page.retry()
    stays(lambda: page.tab.get_by_label("API key").fill(KEY))
    page.screenshot("wording")
    page.translation.locator(".picked").click()
    page.button("Forget my choice").click()
    expect(page.translation.locator(".sentence").first).not_to_have_text(wording)


def test_a_wording_belongs_to_one_of_two_equal_sentences(serve, visit):
    page = visit(serve())
    page.translate(f"{TEA} {TEA}\nconstructor")
    page.translation.locator(".sentence").nth(1).click()
    option = page.tab.locator("#alternatives button").nth(1)
    wording = option.text_content()
    option.click()
    expect(page.translation).to_contain_text(f"{translated(TEA)} {wording}")
    page.source.fill(TEA)
    expect(page.translation).to_have_text(wording)


def test_a_double_click_selects_a_word_however_slow_it_is(serve, visit):
    page = visit(serve())
    page.translate(TEA)
    box, mouse = page.translation.locator(".sentence").bounding_box(), page.tab.mouse
    point = box["x"] + 0.35 * box["width"], box["y"] + box["height"] / 2
    mouse.dblclick(*point)
    page.tab.wait_for_timeout(400)
    expect(page.tab.get_by_role("dialog")).to_be_hidden()
    assert page.tab.evaluate("getSelection().toString()") == "gusta"

    page.source.click()
    mouse.click(*point)
    expect(page.tab.get_by_role("dialog")).to_be_visible()
    mouse.move(
        *(page.tab.locator("#alternatives button").nth(1).bounding_box()[k] + 9 for k in "xy")
    )
    mouse.down(click_count=2)
    mouse.up(click_count=2)
    expect(page.tab.get_by_role("dialog")).to_be_hidden()
    assert page.tab.evaluate("getSelection().toString()") == "gusta"
    expect(page.translation).to_have_text(translated(TEA))


@pytest.mark.parametrize("text", [TEA, ""])
def test_a_key_is_checked_when_it_is_given_and_the_focus_stays(serve, visit, text):
    page = visit(serve(keys=[KEY]), width=1100 if text else 340)
    page.source.fill(text)
    page.source.select_text()
    key = page.tab.get_by_label("API key")
    key.fill("wrong")
    page.button("Use this key").click()
    expect(page.alert("did not accept")).to_be_visible()
    key.fill(KEY)
    expect(page.alert("accepted the key")).to_be_visible()
    expect(page.translation).to_have_text(translated(text))
    page.tab.keyboard.press("Enter")
    expect(key).to_be_focused()
    expect(page.source).to_have_value(text)
    page.screenshot(f"key-accepted-{len(text)}")
    page.translate(STATION)
    expect(key).to_be_hidden()


def test_two_tabs_share_one_glossary(serve, visit):
    first = visit(server := serve())
    second = visit(server, beside=first)
    first.add_term("tea", "mate")
    second.add_term("station", "parada")
    second.source.fill(TEA)
    expect(first.button("Glossary (2)")).to_be_visible()
    first.tab.get_by_label("Its translation").first.fill("tila")
    expect(second.translation).to_contain_text("tila")

    # A tab that sleeps hears nothing of the others, and must not undo their edits either.
    first.tab.add_init_script("addEventListener('storage', (e) => e.stopImmediatePropagation())")
    first.tab.reload()
    first.button("Glossary (2)").click()
    second.add_term("door", "portal")
    second.button("Remove this term").first.click()
    first.tab.wait_for_function("() => !localStorage['dhaa:glossary:es'].includes('tila')")
    first.add_term("cat", "minino")
    expect(second.button("Glossary (3)")).to_be_visible()
    expected = ["station", "parada", "door", "portal", "cat", "minino", "", ""]
    assert first.terms() == second.terms() == expected


def test_a_row_that_cannot_be_used_is_marked_and_the_others_apply(serve, visit):
    page = visit(serve(), permissions=["clipboard-read", "clipboard-write"])
    rows = ["tea\tmate", f"door\t{'x' * 201}", "Tea\ttila", "IT\tTI", "it\tello", "half\t"]
    page.button("Glossary").click()
    page.tab.evaluate("(text) => navigator.clipboard.writeText(text)", "\n".join(rows))
    page.tab.keyboard.press("Control+v")
    page.source.fill(TEA)
    expect(page.translation).to_have_text(translated(TEA, glossary={"tea": "mate"}))
    faults = page.tab.locator("#terms .fault")
    too_long = "Not used. It has 201 characters, and the limit is 200."
    twice = "Not used. This term is given above, as “mate”."
    expect(faults).to_have_text(["", too_long, twice, "", "", "", ""])
    expect(page.button("Glossary (3, and 2 not used)")).to_be_visible()
    page.screenshot("glossary")

    # A row keeps its place and the caret while it is emptied and typed again.
    page.tab.get_by_label("Its translation").first.fill("")
    page.tab.get_by_label("Term", exact=True).first.fill("")
    page.tab.keyboard.type("green tea")
    page.tab.keyboard.press("Tab")
    page.tab.keyboard.type("té verde")
    assert page.terms()[:3] == ["green tea", "té verde", "door"]
    expect(page.translation).to_contain_text("tila")
    before = page.terms()
    page.tab.reload()
    expect(page.button("Glossary (4, and 1 not used)")).to_be_visible()
    assert page.terms() == before


def test_files_outlive_a_reload_and_say_what_was_skipped(serve, visit, tmp_path):
    page = visit(serve())
    page.pick("pom.xml", "<project/>")
    page.pick("done.po", FINISHED_PO)
    page.pick("letter.docx", docx_with_a_comment())
    page.pick("film.srt", SUBTITLES)
    (folder := tmp_path / "site.md").mkdir()
    devtools = page.context.new_cdp_session(page.tab)
    data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": step, "x": 300, "y": 30, "data": data})
    said = [
        "is a folder",
        "as film.es.srt",
        "skipped: comments",
        "had a translation",
        "pom.xml: not",
    ]
    statuses = page.files.get_by_role("status")
    expect(statuses).to_contain_text(said)
    film = page.download(page.files.nth(1))

    held = page.hold("translate_file")
    page.pick("late.txt", TEA)
    held(0)
    page.tab.reload()
    held(1).continue_()
    expect(statuses).to_contain_text(["as late.es.txt", *said])
    assert page.download(page.files.first) == ("late.es.txt", translated(TEA))
    assert page.download(page.files.nth(2)) == film
    for summary in page.files.locator("summary").filter(visible=True).all():
        summary.click()
    expect(page.files.nth(2).locator(".doubts")).to_contain_text(DOUBTFUL)
    expect(page.files.nth(2).locator(".reasons")).to_contain_text("at 0:00:02: ")
    expect(page.files.nth(3).locator(".skipped li")).to_contain_text("Is this true?")
    page.screenshot("files", full_page=True)
    page.button("Remove film.srt").click()
    page.tab.reload()
    expect(page.files).to_have_count(5)
    assert "film" not in page.tab.evaluate("JSON.stringify(sessionStorage)")


def test_a_file_makes_way_for_the_text_when_storage_is_full_and_can_be_done_again(serve, visit):
    page = visit(serve())
    page.pick("a.txt", content := f"{TEA}\n{' ' * 20_000}")
    expect(page.files.get_by_role("link")).to_be_visible()
    page.tab.evaluate("""() => {
      for (let size = 2 ** 23; size >= 1; size /= 2) {
        try { sessionStorage.setItem(size, "x".repeat(size)); } catch {}
      }
    }""")
    page.translate(text := STATION + " " * 1000)
    page.tab.reload()
    expect(page.source).to_have_value(text)
    expect(page.files).to_contain_text("could not keep this file")
    with page.tab.expect_file_chooser() as chooser:
        page.button("Choose it again").click()
    chooser.value.set_files(as_file("a.txt", content))
    assert page.download(page.files)[1].startswith(translated(TEA))


def test_where_storage_is_refused_the_page_works_and_asks_before_it_is_left(serve, visit):
    page = visit(serve())
    page.tab.add_init_script("""for (const name of ["localStorage", "sessionStorage"])
      Object.defineProperty(window, name, { get() { throw new Error("refused"); } });""")
    page.tab.reload()
    page.add_term("tea", "mate")
    page.source.fill(TEA)
    expect(page.translation).to_contain_text("mate")
    page.pick("a.txt", TEA)
    assert "mate" in page.download(page.files)[1]
    with page.tab.expect_event("dialog") as asked:
        page.tab.close(run_before_unload=True)
    asked.value.dismiss()
    expect(page.source).to_have_value(TEA)


def test_large_files_show_their_progress_and_a_small_one_passes_them(serve, visit):
    go_on = threading.Event()
    model = stub_model("en", "es", lambda t: ("number 700" in t and go_on.wait(PATIENCE), t)[1])
    page = visit(serve(model))
    try:
        for name in ("large.txt", "larger.txt", "largest.txt"):
            page.pick(name, numbered(1000))
        expect(page.files.last).to_contain_text("%")
        expect(page.files.last.get_by_role("progressbar")).not_to_have_js_property("value", 0)
        page.pick("small.txt", TEA)
        assert page.download(page.files.first) == ("small.es.txt", TEA)
        expect(page.files.nth(1)).to_contain_text("Waiting")
        page.screenshot("progress")
    finally:
        go_on.set()
    assert page.download(page.files.nth(1)) == ("largest.es.txt", numbered(1000))
