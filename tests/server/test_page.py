"""The page's main jobs, in a browser."""

import os
import re

import pytest

from dhaa_jax.server.models import ServedModel
from tests.server.browsing import DOUBTFUL, DROP, STATION, SUBTITLES, TEA, expect, translated
from tests.server.conftest import KEY, stub_model
from tests.stubs import bundled, bundled_pipeline

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [1100, 340])
def test_everything_fits_and_can_be_tapped_and_text_stays_text(serve, visit, width, scheme):
    page = visit(serve(), width=width, color_scheme=scheme, has_touch=width < 400)
    name = f"{width}-{scheme}"
    page.screenshot(f"{name}-empty")
    page.translate(f"{TEA} {DOUBTFUL}\n\nType <img src=x onerror=alert(1)> here. {'w' * 60}")
    doubt = page.tab.locator("#doubts li").first
    expect(doubt).to_contain_text(DOUBTFUL)
    expect(doubt).to_contain_text("does not seem to be in the language")
    page.tab.evaluate(DROP, [["<img src=x>Tom's Film.en.srt", SUBTITLES], ["empty.txt", ""]])
    page.files.locator("summary").first.click()
    page.button("Glossary").click()
    page.screenshot(name, full_page=True)
    assert page.tab.evaluate("document.documentElement.scrollWidth") <= width
    assert page.tab.locator("img").count() == 0
    sizes = (
        page.tab.locator("button, select, input, a, summary")
        .filter(visible=True)
        .evaluate_all(
            "(nodes) => nodes.map((node) => Math.min(node.offsetWidth, node.offsetHeight))"
        )
    )
    assert min(sizes) >= 44
    page.translation.get_by_text(translated(TEA)).click()
    expect(page.tab.locator("#alternatives button").nth(2)).to_be_in_viewport()
    page.screenshot(f"{name}-alternatives")


def test_a_stopped_server_and_its_restart_with_keys(serve, visit):
    page = visit(server := serve())
    page.translate(TEA)
    server.stop()
    page.source.fill(STATION)
    expect(page.alert("The server is not answering")).to_be_in_viewport()
    expect(page.translation).to_be_empty()
    page.pick("a.txt", TEA)
    expect(page.files).to_contain_text("Waiting for the server")
    page.button("Try now").click()
    page.screenshot("stopped")

    server.start(keys=[KEY])
    expect(page.alert("needs an API key")).to_be_in_viewport()
    expect(page.alert("not answering")).to_be_hidden()
    key = page.tab.get_by_label("API key")
    key.fill("wrong")
    expect(page.alert("did not accept")).to_be_visible()
    page.screenshot("key")
    key.fill(KEY)
    expect(page.translation).to_have_text(translated(STATION))
    assert page.download(page.files) == ("a.es.txt", translated(TEA))
    page.tab.reload()
    expect(page.source).to_have_value(STATION)
    expect(page.translation).to_have_text(translated(STATION))
    expect(key).to_be_hidden()


def test_slow_and_out_of_order_answers_never_pass_for_current(serve, visit):
    page = visit(serve())
    page.translate(TEA)
    # Without aborting, an earlier request can really be answered after a later one.
    page.tab.evaluate("() => { AbortController.prototype.abort = () => {}; }")
    held = page.hold("translate")
    page.source.fill("The door is open.")
    expect(page.translation).to_have_attribute("aria-busy", "true")
    expect(page.status).to_contain_text("Translating")
    expect(page.button("Copy")).to_be_disabled()
    first = held(0)
    page.source.fill(STATION)
    page.screenshot("slow")
    held(1).continue_()
    expect(page.translation).to_have_text(translated(STATION))
    with page.tab.expect_event("requestfinished"):
        first.continue_()
    page.tab.wait_for_timeout(200)
    assert page.translation.text_content() == translated(STATION)
    expect(page.button("Copy")).to_be_enabled()


def test_refusals_are_explained_in_plain_words_and_tried_again(serve, visit):
    page = visit(serve())
    page.translate(TEA)
    held = page.hold("translate")
    page.source.fill(STATION)
    held(0).fulfill(status=429, json={"error": "the queue is full"})
    expect(page.alert("The server is busy")).to_be_visible()
    held(1).fulfill(status=200, body="<h1>Log in</h1>")
    expect(page.alert("cannot read")).to_be_visible()
    expect(page.translation).to_be_empty()
    page.button("Try again").click()
    answer = held(2).fetch().json()
    answer["sentences"][0]["flags"] = ["negation", "constructor"]
    held(2).fulfill(json=answer)
    expect(page.tab.locator("#doubts .reasons")).to_have_text(
        re.compile(r"may have been lost.* marked this translation for checking \(constructor\)")
    )
    expect(page.tab.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("width", [1100, 340])
def test_the_boxes_grow_and_a_text_over_the_limit_gets_a_message_in_view(serve, visit, width):
    page = visit(serve(), width=width)
    page.translate(f"{TEA}\n" * 99 + TEA)
    source, translation = page.source.bounding_box(), page.translation.bounding_box()
    assert source["height"] == translation["height"] > 2000
    assert (source["y"] == translation["y"]) == (width > 400)
    page.source.fill(f"{TEA} {' ' * 988}" * 105)
    page.tab.keyboard.type(" ")
    expect(page.alert("105,001 characters, and the limit is 100,000")).to_be_in_viewport()
    expect(page.translation).to_be_empty()
    page.screenshot(f"{width}-too-long")
    page.button("Translate as a file").click()
    expect(page.files.get_by_role("link")).to_be_in_viewport()


def test_copying_alternatives_and_the_dial_by_keyboard(serve, visit):
    page = visit(serve(), permissions=["clipboard-read", "clipboard-write"])
    keyboard, text = page.tab.keyboard, f"😀 {TEA}\n\n{STATION}"

    def copied(*keys):
        page.tab.evaluate("navigator.clipboard.writeText('')")
        for key in keys:
            keyboard.press(key)
        return page.tab.evaluate("navigator.clipboard.readText()")

    page.translate(text)
    assert copied("Tab", "Enter") == translated(text)
    assert copied("Tab", "Control+c") == translated(text)
    assert copied("Control+a", "Control+c") == translated(text)
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        keyboard.press(key)
    expect(page.tab.locator("#sentence-source")).to_have_text(STATION)
    expect(page.tab.get_by_role("dialog")).to_contain_text("8 of its 8 attention heads")
    option = page.tab.locator("#alternatives button").nth(1)
    other = option.text_content()
    option.press("Enter")
    assert other in [text for text, _ in bundled().n_best([STATION], 5)[0]]
    assert copied("Control+c") == translated(text).replace(translated(STATION), other)
    page.source.fill(f"{STATION} {TEA}")
    expect(page.translation).to_have_text(f"{other} {translated(TEA)}")

    fastest = bundled_pipeline().model.speed_presets[-1].speed
    with page.tab.expect_response(page.url + "translate") as response:
        page.tab.get_by_label("Speed").press("End")
    assert response.value.json()["speed"] == fastest
    words = f"less accurate: about {1 - 1 / fastest:.0%} less time"
    expect(page.tab.locator("#speed-text")).to_contain_text(words)


def test_the_glossary_swapping_and_detection(serve, visit):
    forward = ServedModel(bundled_pipeline(), "en", "es")
    server = serve(forward, stub_model("es", "en"))
    page = visit(server, permissions=["clipboard-read", "clipboard-write"])
    page.button("Glossary").click()
    page.tab.keyboard.type("tea")
    page.tab.get_by_label("Its translation").first.fill("mate")
    page.source.fill(TEA)
    expect(page.translation).to_have_text(with_term := translated(TEA, glossary={"tea": "mate"}))
    page.pick("a.txt", TEA)
    assert page.download(page.files)[1] == with_term
    page.tab.reload()
    page.button("Glossary (1)").click()
    page.button("Remove this term").first.click()
    expect(page.translation).to_have_text(translated(TEA))

    page.tab.evaluate("(text) => navigator.clipboard.writeText(text)", "cat\tgato\r\ndog\tcan\r\n")
    page.tab.keyboard.press("Control+v")
    expect(page.button("Glossary (2)")).to_be_visible()

    page.tab.get_by_label("Translate from").select_option("auto")
    expect(page.status).to_contain_text("English detected")
    with page.tab.expect_response(page.url + "translate") as swapped:
        page.button("Swap languages").click()
    asked = swapped.value.request.post_data_json
    assert (asked["q"], asked["source"], asked["target"]) == (translated(TEA), "es", "en")
    expect(page.source).to_have_value(translated(TEA))
    expect(page.tab.get_by_label("Translate from")).to_have_value("es")
    expect(page.translation).to_have_text(swapped.value.json()["translatedText"])
    expect(page.translation).to_have_attribute("lang", "en")
    page.button("Clear").click()
    expect(page.translation).to_be_empty()


def test_each_file_is_listed_under_its_name_and_stays(serve, visit):
    page = visit(server := serve())
    held, film = page.hold("translate_file"), "Tom's Film (2020).en.srt"
    page.pick(film, SUBTITLES)
    page.pick("second.txt", STATION)
    held(1).continue_()
    expect(page.files.first.get_by_role("link")).to_be_visible()
    expect(page.files.last).to_contain_text("Translating")
    held(0).continue_()
    page.tab.unroute_all()
    page.pick("second.txt", TEA)
    page.tab.evaluate(DROP, [["a.txt", TEA], ["b.txt", STATION], ["empty.txt", ""], ["c.pdf", "%"]])
    page.translate(TEA)
    page.tab.get_by_label("Speed").press("End")

    names = ["a.txt", "b.txt", "empty.txt", "c.pdf", "second.txt", "second.txt", film]
    expect(page.files.get_by_role("heading")).to_have_text(names)
    expect(page.files.get_by_role("link")).to_have_count(5)
    expect(page.files.nth(2)).to_contain_text("This file is empty")
    expect(page.files.nth(3)).to_contain_text("cannot be translated")
    expect(page.files.last.locator(".doubts")).to_contain_text(DOUBTFUL)
    # The links outlive the files on the server.
    for file in server.folder.iterdir():
        os.utime(file, (0, 0))
    assert page.download(page.files.last)[0] == "Tom's Film (2020).es.srt"
    for row, text in ((0, TEA), (1, STATION), (4, TEA), (5, STATION)):
        name = names[row].replace(".", ".es.")
        assert page.download(page.files.nth(row)) == (name, translated(text))
    page.button("Remove c.pdf").click()
    expect(page.files).to_have_count(6)


def test_a_file_that_is_lost_again_and_again_gets_a_message(serve, visit):
    page = visit(server := serve())
    page.button("Swap languages").click(force=True)
    expect(page.alert("does not translate Spanish into English")).to_be_visible()
    held = page.hold("download_file/**")
    page.pick("a.txt", TEA)
    for attempt in range(3):
        download = held(attempt)
        os.utime(next(server.folder.iterdir()), (0, 0))
        download.continue_()
    expect(page.files).to_contain_text("no longer on the server")
    page.files.get_by_role("button", name="Try again").click()
    held(3).continue_()
    assert page.download(page.files) == ("a.es.txt", translated(TEA))
