"""Which model a pair gets from a registry in the shape of Firefox's, whatever its spelling."""

import pytest

from dhaa_jax import Translator
from dhaa_jax.storage.lookup import BUNDLED, find_model, open_model, parse_pair
from dhaa_jax.translation.pulling.choosing import choose_offers

METRICS = "bleu", "chrf", "chrfpp", "comet22", "llm-ref", "metricx24", "metricx24-qe", "spbleu"
ENTRIES = [
    ("az-en", "tiny", "Nightly"),
    ("bs-en", "tiny", "Nightly"),
    ("en-pt", "base-memory", "Release"),
    ("en-sq", "tiny", None),
    ("en-sr", "base-memory", "Release"),
    ("hbs-en", "base-memory", "Release"),
    ("hr-en", "tiny", None),
    ("sr-en", "tiny", None),
    ("zh-en", "base", "Release Desktop"),
    ("zh-en", "base-memory", "Release Android"),
    ("zh-en", "tiny", None),
    ("zh_hant-en", "base-memory", "Release"),
]


@pytest.fixture(autouse=True)
def registry(mirror):
    """Each model's weights are its name. As in Firefox's registry, hbs-en has no scores."""
    for pair, size, status in ENTRIES:
        entry = mirror.publish(
            pair, f"{pair} {size}".encode(), architecture=size, releaseStatus=status
        )
        entry["files"]["lexicalShortlist"] = {"path": "never fetched"}
        entry["modelStatistics"] = {"parameters": 1}
        if pair != "hbs-en":
            entry["metrics"] = {"flores200-plus": dict.fromkeys(METRICS, 12.3456)}


@pytest.mark.parametrize(
    ("asked", "taken", "name"),
    [
        ("bs-en", "hbs-en base-memory", "bs-en"),
        ("hr-en", "hbs-en base-memory", "hr-en"),
        ("sr-en", "hbs-en base-memory", "sr-en"),
        ("sr-Latn-en", "hbs-en base-memory", "sr_latn-en"),
        ("zh_cn-en", "zh-en base", "zh-en"),
        ("zh-Hans-en", "zh-en base", "zh-en"),
        ("zh-Hans-CN-en_US", "zh-en base", "zh-en"),
        ("zh_tw-en", "zh_hant-en base-memory", "zh_hant-en"),
        ("zh-HK-en", "zh_hant-en base-memory", "zh_hant-en"),
        ("en-pt_br", "en-pt base-memory", "en-pt"),
        ("en-pt-BR", "en-pt base-memory", "en-pt"),
    ],
)
def test_a_pair_gets_its_language_s_released_model(dhaa, imports, home, asked, taken, name):
    status, _, err = dhaa("pull", asked)
    assert (status, "warning" in err, "through English" in err) == (0, False, False), err
    assert taken.encode() in imports[0].values()
    assert find_model(asked) == home / name
    assert open_model(asked).languages.names[0][:2] == asked[:2]
    assert dhaa("models", "--remove", asked)[2] == f"Removed {name}.\n"


@pytest.mark.parametrize("pair", ["az-en", "en-sq"])
def test_an_unreleased_model_is_called_so_wherever_it_is_shown(dhaa, imports, pair):
    status, _, err = dhaa("pull", pair)
    assert (status, f"warning: firefox has not released {pair}" in err) == (0, True)
    assert f"dhaa pull {pair} --from opus-mt" in err
    assert "published bleu 12.3, chrf 12.3, comet22 12.3 on" in err
    for listing, expected in (
        (["models"], [pair]),
        (["models", "--available"], ["az-en", "en-sq"]),
    ):
        rows = dhaa(*listing)[1].splitlines()
        assert [row.split()[0] for row in rows if "unreleased" in row] == expected


@pytest.mark.parametrize("pair", ["en-sr_latn", "en-hr", "en-zh_tw"])
def test_no_model_stands_in_for_another_target_language_or_script(dhaa, pair):
    assert "no model for" in dhaa("pull", pair, "--from", "firefox")[2]


def test_regions_work_through_english_with_detection_and_on_the_hub(dhaa, mirror, imports):
    assert "through English" in dhaa("pull", "zh_cn-pt_br", "--from", "firefox")[2]
    assert Translator.load("zh_cn-pt_br").translate([""]) == [""]
    assert Translator.load("auto-es_mx").translate(["I like tea."]) == ["Me gusta el té."]
    assert find_model("en_gb-es_419") == BUNDLED / "en-es"
    mirror.publish_on_hub("google-t5/t5-small", "spiece.model", "model.safetensors")
    assert choose_offers(("en_us", "fr_ca"))[0].name == "en-fr"
    assert "is not a pair" in dhaa("pull", "en_us-en_gb")[2]
    assert parse_pair("pt-br-en") is None
