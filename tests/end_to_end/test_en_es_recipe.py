import struct
from random import Random
from zipfile import ZipFile

import pytest

from recipes.en_es.address import Address
from recipes.en_es.corpora import best_senses
from recipes.en_es.labels import browser_labels
from recipes.en_es.substitutions import has_false_billion, substituted, with_names_kept

VERBS = [("select", "seleccionar"), ("open", "abrir"), ("close", "cerrar"), ("touch", "tocar")]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("Select your file.", "Seleccione su archivo.", "Selecciona tu archivo."),
        ("Open the door!", "¡Abra la puerta!", "¡Abre la puerta!"),
        ("Touch the screen.", "Toque la pantalla.", "Toca la pantalla."),
        ("Close of day", "Cierre del día", "Cierre del día"),
        ("Open file", "Abrir archivo", "Abrir archivo"),
        ("You can see it.", "Se puede ver.", "Se puede ver."),
        ("Do you have his key?", "¿Tienes su llave?", "¿Tienes su llave?"),
        ("There are sixteen.", "Hay dieciséis.", "Hay dieciséis."),
        ("Don't open it.", "No abra la caja.", None),
        ("Open it and select one.", "Abra el menú y seleccione uno.", None),
        ("Is this your key?", "¿Es esta su llave?", None),
        ("Are you well?", "¿Estáis bien?", None),
        ("And you?", "¿Y usted?", None),
    ],
)
def test_the_reader_is_addressed_in_one_way(source, target, expected):
    assert Address(VERBS).familiar((source, target)) == (expected and (source, expected))


def test_titles_and_scale_words_change_on_both_sides():
    pairs = [("I thank Mr Ruiz.", "Doy gracias al Sr. Ruiz."), ("4 million", "4 millones")] * 200
    new = set(substituted([*pairs, ("Mr President!", "¡Señor Presidente!")], Random(0)))
    assert ("I thank Senator Ruiz.", "Doy gracias al senador Ruiz.") in new
    assert {pair for pair in new if "Ruiz" not in pair[0]} == {
        ("4 billion", "4 mil millones"),
        ("4 trillion", "4 billones"),
    }
    assert not any(map(has_false_billion, new))
    assert has_false_billion(("a billion", "un billón"))


def test_the_prose_chooses_a_word_s_sense_and_may_keep_a_name():
    dictionary = [("bat", "bate"), ("bat", "murciélago"), ("Paul", "Pablo"), ("zax", "hacha")]
    prose = [("Paul saw a bat.", "Paul vio un murciélago.")]
    assert best_senses([dictionary], prose) == [("bat", "murciélago"), ("Paul", "Paul")]


def test_a_translated_name_is_put_back_only_where_the_source_has_it():
    pair = "Tom saw Mary and Juan.", "Tomás vio a María y a Juan."
    assert with_names_kept(pair) == (pair[0], "Tom vio a Mary y a Juan.")


def write_pak(file, texts):
    """Chromium's resource file: a header, each id and offset, a final offset, and the texts."""
    table, body = b"", b""
    for key, text in [*texts.items(), (0, "")]:
        table += struct.pack("<HI", key, 12 + 6 * (len(texts) + 1) + len(body))
        body += text.encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(struct.pack("<IIHH", 5, 1, len(texts), 0) + table + body)


def test_the_browsers_messages_are_joined_by_their_ids(tmp_path):
    locales = tmp_path / "chromium-l10n/usr/lib/chromium/locales"
    write_pak(locales / "en-GB.pak", {1: "&Open $1", 2: "{N, plural, other {#}}", 3: "Help"})
    write_pak(locales / "es-419.pak", {2: "{N, plural, other {#}}", 3: "Ayuda", 1: "&Abrir $1"})
    messages = {
        "en-CA": "quit = Quit { -brand-name }\n    .accesskey = Q\n    .title = Leave\nok = OK\n",
        "es-MX": "ok = OK\nquit = Cerrar { -brand-name }\n    .accesskey = C\n    .title = Salir\n",
    }
    for program in ("firefox-esr", "thunderbird"):
        for locale, text in messages.items():
            (folder := tmp_path / f"{program}-l10n-{locale.lower()}/usr/lib").mkdir(parents=True)
            with ZipFile(folder / "pack.xpi", "w") as pack:
                pack.writestr(f"localization/{locale}/menu.ftl", text)
    assert browser_labels(tmp_path) == [
        ("Open {1}", "Abrir {1}"),
        ("Help", "Ayuda"),
        ("Quit {brand}", "Cerrar {brand}"),
        ("Leave", "Salir"),
    ]
