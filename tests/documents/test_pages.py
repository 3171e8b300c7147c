"""Markdown and HTML as sites have them. Prose is in «», and all else must keep its bytes."""

# Sample files keep their long lines.
# ruff: noqa: E501

import re

import pytest
from markdown_it import MarkdownIt

from dhaa_jax.translation.documents.inline import Code, Encoded
from tests.documents.conftest import marked, run

PAGES = {
    "toml.md": '+++\ntitle = "«The house»"\ndraft = false\nkind = "page"\n+++\n\n«The house».\n',
    "json.md": '{\n  "title": "«The house»",\n  "layout": "post"\n}\n\n«The house».\n',
    "meta.md": "Title: «The house»\nCategory: houses\n\n«The house».\n",
    "folded.md": "---\ndescription: >-\n  «The house»\ntags: [house]\n---\n«The house».\n",
    "broken-matter.md": "---\ntitle: {{ page: x\n---\n«The house».\n",
    "directive.md": "«The door»\n:::tip «The title»\n«Close the door».\n:::\n«The end»\n",
    "nested.md": "::::note[«The title»]\n::: details «Open»\n- «The one»\n:::\n::::\n",
    "code-group.md": "::: code-group\n```sh [npm]\nnpm add door\n```\n:::\n",
    "myst.md": "```{note}\n:class: wide\n«The door».\n```\n\n:::{toctree}\nthe door\n:::\n",
    "api.md": "::: package.module\n    options:\n      show: the source\n\n«The door».\n",
    "admonition.md": '!!! note "«Read this»"\n    «The door».\n\n    - «The one»\n«The end»\n',
    "tabs.md": '=== "Python"\n\n    «The door».\n\n    ```py\n    the code\n    ```\n\n'
    '=== "«The other»"\n\n    ??? tip\n\n        «The key».\n',
    "in-list.md": "1. «The step»\n\n    !!! warning\n        «The door».\n",
    "blocks.md": "/// note | «The title»\n    open: true\n«The door».\n///\n",
    "shortcode.md": "{{< notice warning >}}\n«The water».\n{{< /notice >}}\n"
    '{{< figure src="the cat.png"\n  caption="«The cat»" >}}\n',
    "highlight.md": "{{< highlight go >}}\nthe code\n\nmore code\n{{< /highlight >}}\n",
    "liquid.md": "{% if page.old %}\n«The door» {{ page.the_name | upcase }}.\n{% endif %}\n"
    "{% highlight ruby %}\nputs the_door\n{% endhighlight %}\n«The key»\n{: .the-class}\n",
    "site-links.md": '«See [the door]»({{< ref "the door" >}}) «and [the key]»[some.name], '
    "[[The notes]], ![«the car»](car.png){ width=300 }.\n",
    "definitions.md": "«The term»\n:   «The meaning».\n\n    «The rest».\n\n*[CSS]: the sheets\n",
    "terms.md": "«The one»\n«The two»\n: «The meaning».\n",
    "details.md": "<details>\n<summary>«The more»</summary>\n\n«The door».\n\n</details>\n",
    "tight.md": '<div markdown>\n- «The one»\n- «The two»\n</div>\n\n<img alt="«The cat»" src="a">\n',
    "fence-in-html.md": "<details>\n<summary>«The log»</summary>\n```\nthe log\n```\n</details>\n",
    "deep.md": "".join(f"{'  ' * depth}- «The tea».\n" for depth in range(30)),
    "entities.md": "&#42; «The door».\n\n&#9;«The door».\n\n«The door»&#10;&#10;«opens» &lt;b>.\n",
    "escapes.md": "«Write to» a\\@b.es &mdash; \\#1 «and» snake_case.\n",
    "emphasis.md": "*«The»* «text».\n\n**«The door» *«opens»***\n\n***«Green»* «tea»** ==«now»==\n",
    "alert.md": "> [!NOTE]\n> «The door».\n\n$$\nthe sum\n$$\n\n«The sum» $the x$ \\(the y\\).\n",
    "anchors.md": '[«The garden»](#the-garden)\n\n## ⟦<a id="the-garden"></a>⟧«The garden»\n\n'
    '## ⟦<a id="the-garden-1"></a><a id="the-garden_1"></a>⟧«The garden»\n\n'
    "## «The door» {#the-way-in}\n\n## `the code`\n",
    "page.mdx": "import Tabs from '@theme/Tabs';\nexport const the = {\n  door: 'the key',\n};\n\n"
    '<Tabs onChange={(a) => a > 1}>\n  <TabItem value="the one" label="«The one»">\n'
    "    «The **door** and» {props.the_name}.\n  </TabItem>\n</Tabs>\n\n{/* the note */}\n",
    "form.html": '<input type="submit" value="«Send this»"><input name="a" value="the text">'
    '<input type=submit name="b" value="Send"><textarea placeholder="«The note»">the text</textarea>'
    '<select><option⟦ value="green"⟧>«green»<option value="r">«red»</select>'
    '<button><i class="material-icons">home</i> «The house»</button>',
    "excluded.html": '<p translate="no">The <button>one</button> <my-icon></my-icon> two</p>'
    '<div translate=no>The one<p translate=yes>«The two»</p></div><p lang="fr">Les deux</p>',
    "template.html": '---\ntitle: «The page»\nlayout: post\n---\n{#- the note -#}<p class="{{ a("b") }}">'
    "{% if a > 1 %}«The cat», {{ the.name }}!{% endif %}</p><?php if ($the->b) { ?>«The dog»<?php } ?>",
    "handles.html": '<p>«Thanks» <a href="/u">@<span>garden</span></a> «for» '
    '<a href="/t">#<span>book</span></a>.</p>',
    "page.html": '<!doctype html><html⟦ lang="es"⟧><head>⟦<meta charset="utf-8">⟧'
    '<meta property="og:title" content="«The house»"><meta name="robots" content="all">',
    "script.html": "<script>if (a <b) { the = '<p>the text' }</script>«The end»<!-- the note",
}


@pytest.mark.parametrize("name", PAGES)
def test_prose_is_translated_and_all_else_keeps_its_bytes(name):
    source, expected = marked(PAGES[name])
    translated, job = run(name, source)
    assert (translated, job.flagged) == (expected, [])


def test_elements_side_by_side_are_translated_alone_but_those_in_a_sentence_are_not():
    menu = '<nav><a href="/">My house</a> | <a><span>Books</span></a><a>Help</a></nav>'
    _, job = run(
        "a.html", f"{menu}<p>Click <button>the button</button> now</p><b>Red</b> <i>car</i>"
    )
    assert job.seen == [
        *("My house", "Books", "Help"),
        "Click <q0x0>the button</q0x0> now",
        "<q0x0>Red</q0x0> <q0x2>car</q0x2>",
    ]
    translated, job = run("a.md", "[Home](a) · [Help](b)")
    assert job.seen == ["<q0x0>Home</q0x0><br q0x2> · <q0x3>Help</q0x3><br q0x5>"]
    assert translated == "[Emoh](a) · [Pleh](b)"


@pytest.mark.parametrize("link", ["/", "/blog/", "/?page=/a/", " /a/"])
def test_a_slash_that_ends_an_unquoted_value_does_not_close_its_tag(link):
    page = "<nav><a href={0}>Home</a> <a href={0}>Help</a></nav><p>See <a href={0}>it</a> <x-y/>now"
    unquoted, quoted = (run("a.html", page.format(value))[1] for value in (link, f'"{link}"'))
    assert unquoted.seen == quoted.seen
    assert unquoted.seen[:2] == ["Home", "Help"]


@pytest.mark.parametrize("text", ["a <b and", "<a ", "x < y", "<a x='" * 5000, "{{ " * 5000, "<!["])
def test_no_html_is_refused(text):
    assert run("a.html", text, str)[0] == text


def test_pairs_may_swap_but_not_cross_and_unpaired_codes_keep_their_order():
    bold, italic = ([Code("open", f"<{n}>", n), "word", Code("close", f"</{n}>", n)] for n in "bi")
    encoded = Encoded([*bold, " ", *italic])
    assert encoded.decode("<q0x2>word</q0x2> <q0x0>word</q0x0>") == [*italic, " ", *bold]
    assert encoded.decode("<q0x0></q0x0>word <q0x2>word</q0x2>") == [*bold, " ", *italic]
    assert encoded.decode("<q0x0>a <q0x2>b</q0x0> c</q0x2>") is None
    assert encoded.decode("<q0x0>a <q0x2>b</q0x2></q0x0>") is None
    assert (
        Encoded([Code("open", "1"), "a", Code("open", "2"), "b"]).decode("<q0x1>b <q0x0>a") is None
    )


def test_a_unit_that_would_change_the_structure_is_left_and_flagged_and_the_rest_is_translated():
    source = "The one.\n\nThe two.\n\nThe three.\n\nThe `four`.\n"
    written = {"The one.": "Uno.", "The two.": ":::tip", "The three.": "Tres."}
    translated, job = run("a.md", source, lambda text: written.get(text, "Sin código."))
    assert translated == "Uno.\n\nThe two.\n\nTres.\n\nThe `four`.\n"
    assert [(unit["place"], unit["flags"]) for unit in job.flagged] == [
        ("line 3", ["untranslated"]),
        ("line 7", ["untranslated"]),
    ]
    assert job.counts == {"translated": 2, "skipped": 2}


def test_prose_that_is_passed_over_is_counted():
    source = '---\nnote: three more words\n---\n[The door](a "The title")\n\n<p translate=no>The name</p>'
    assert run("a.md", source)[1].counts == {"translated": 1, "skipped": 3}


def test_every_link_to_a_heading_still_has_its_anchor():
    from mdit_py_plugins.anchors import anchors_plugin

    render = MarkdownIt().use(anchors_plugin, max_level=6).render
    source = "# What's `new`?\n\nThe [old](a) one\n---\n\n> ### The end\n\n## The end\n"
    before, after = (
        set(re.findall('id="(.*?)"', render(t))) for t in (source, run("a.md", source)[0])
    )
    assert len(before) == 4
    assert before < after
