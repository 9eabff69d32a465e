"""The page's Markdown, in Chromium, against markdown-it."""

import random
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

ORACLE = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])

COMMON = [
    "One\ntwo  \nthree\\\nfour\n\n\nfive\r\nsix",
    "# One\n## Two ##\n###### Six\n####### Seven\n#hash\n\nTitle\n===\nSubtitle\n---\n\n***\n- - -",
    "*a* _b_ **c** __d__ ***e*** ~~f~~ **g *h* i** *j **k** l* *a**b**c* **bold:** x **(y)**z",
    "snake_case_name, 2 * 3 * 4, a*b*c, **open, __init__.py, ~5 to ~6, *😀*a, **語**です",
    r"\*not\* \_this\_ \` \[x\] \\ C:\dir",
    "`a * b` `` a`b `` ` `` ` `*a*`*b* ``open `c\nd`",
    '[a](https://example.com/a_(b)) [*b* `c`](http://example.com "title") <https://example.com/x_y_z>',
    "[a [b] c](mailto:me@example.com) [https://example.com](https://example.com) [d] (e) [f](",
    "- a\n- b\n  - c\n    - d\n  - e\n- f\n\n* g\n+ h",
    "3. a\n4. b\n\n   more\n   1) c\n   2) d\n10. e\n    - f",
    "Steps:\n1. a\nlazy\n2. b\n- c\n\nIn the year\n1984. It began",
    "- a\n\t- b\n\t\t- c\n-\n- d",
    "1. Run:\n   ```sh\n   make\n\n     test\n   ```\n2. Done",
    "```python\ndef f():\n\treturn '*a* <b>'\n\n```\nafter",
    "````md\n```\ninner\n```\n````\n~~~\n```\n~~~\n``` not `code",
    "```c\nint open;\n",
    "text\n    goes on\n\n    code\n\n      more\n\nend",
    "> a\nlazy\n>\n> > b\n> - c\n>   d\n\n> ```\n> e\nf",
    "Before\n| a | b | c | d |\n|:--|:-:|--:|---|\n| `x\\|y` | **2** |\n| 1 | 2 | 3 | 4 | 5 |\n\nafter",
    "a | b\n--|--\n1 | 2\n# Next\n\n| a | b |\n|---|\n\n| only |\n|---|",
    "<script>alert(1)</script> <b>a</b> a < b & c <!-- d -->",
]


class Outline(HTMLParser):
    """The tags and texts of HTML, without the page's decoration, and with every list tight."""

    def __init__(self, html):
        super().__init__()
        self.items, self.open = [], []
        self.feed(html)

    def is_kept(self, tag):
        is_loose = tag == "p" and self.open[-1:] == ["li"]
        return not is_loose and tag not in ("div", "figure") and "figcaption" not in [*self.open, tag]

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        align = given.get("align") or given.get("style", "").removeprefix("text-align:")
        if self.is_kept(tag):
            self.items.append((tag, given.get("href"), given.get("start", "1"), align))
        if tag not in ("br", "hr"):
            self.open.append(tag)

    handle_startendtag = handle_starttag

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        if self.is_kept(tag):
            self.items.append(f"</{tag}>")

    def handle_data(self, text):
        text = text.rstrip("\n") if "pre" in self.open else text.strip("\n")
        if text and "figcaption" not in self.open:
            self.items.append(text)


@pytest.fixture(scope="module")
def page(open_tab, server):
    with open_tab() as tab:
        tab.goto(f"{server.url}/ui")
        yield tab


def run(page, body, texts):
    """Runs `body` for each `text`, with `show` and an empty `node`."""
    script = """async (texts) => {
        const { showMarkdown: show } = await import("./ui/markdown.js");
        return texts.map((text) => { const node = document.createElement("div"); BODY });
    }"""
    return page.evaluate(script.replace("BODY", body), texts)


def render(page, texts):
    return run(page, "show(node, text); return node.innerHTML", texts)


def assert_agreement(page, texts):
    for text, html in zip(texts, render(page, texts), strict=True):
        assert Outline(html).items == Outline(ORACLE.render(text)).items, repr(text)


def test_common_markdown(page):
    assert_agreement(page, COMMON)


def test_random_spans(page):
    pieces = ["*", "**", "_", "__", "`", " ~~a", "a~~ ", "a", "b", " ", ".", "[a", "](mailto:a)", "\\*"]
    draw = random.Random(1)
    assert_agreement(page, ["x" + "".join(draw.choices(pieces, k=draw.randint(1, 12))) for _ in range(2000)])


def test_random_blocks(page):
    indents = ["", "", "  ", "   "]  # with four, markdown-it lets code interrupt a paragraph
    markers = ["", "", "", "- ", "* ", "1. ", "2. ", "> "]
    ends = ["a", "b", "c", "", "# d", "```", "---"]
    draw = random.Random(2)

    def line():
        return (
            draw.choice(indents) + "".join(draw.choices(markers, k=2)) + draw.choice(ends)
        ).rstrip() + "\n"

    assert_agreement(page, ["".join(line() for _ in range(5)) for _ in range(2000)])


def test_a_growing_text_looks_as_if_drawn_afresh(page):
    body = """const fresh = () => document.createElement("div");
        const wrong = [];
        for (let length = 0; length <= text.length; length++) {
            const other = fresh();
            for (const target of [node, other]) show(target, text.slice(0, length), true);
            if (!node.isEqualNode(other)) wrong.push(text.slice(0, length));
        }
        return wrong"""
    assert run(page, body, COMMON) == [[]] * len(COMMON)


def test_markers_wait_for_the_rest_of_their_line(page):
    body = "show(node, text, true); return node.querySelector('p, code').outerHTML"
    assert run(page, body, ["Fruit\n-", "```\na\n``"]) == ["<p>Fruit</p>", "<code>a</code>"]


def test_only_web_and_mail_addresses_become_links(page):
    unsafe = [
        "javascript:alert(1)",
        "JaVaScRiPt:x",
        "<\tjavascript:x>",
        "data:text/html,x",
        "file:///x",
        "//x",
        "/x",
    ]
    texts = [f"[a]({address}) ![b]({address}) <{address}>" for address in unsafe]
    assert run(page, "show(node, text); return [node.textContent, node.querySelector('a, img')]", texts) == [
        [text, None] for text in texts
    ]


def test_images_and_bare_addresses_are_links(page):
    body = "show(node, text); return [...node.querySelectorAll('p *')].map((a) => [a.href, a.text, a.rel])"
    text = "![cat](https://example.com/cat.png) (see https://example.com/a_b_(c)), **https://example.com/d**."
    [[image, bare, _, bold]] = run(page, body, [text])
    assert image == ["https://example.com/cat.png", "cat", "noopener noreferrer"]
    assert (bare[0], bold[0]) == ("https://example.com/a_b_(c)", "https://example.com/d")


def test_endless_nesting_stays_shallow(page):
    body = """show(node, text);
        const depth = (parent) => [...parent.children].reduce((most, at) => Math.max(most, 1 + depth(at)), 0);
        return [depth(node), node.textContent.includes("middle")]"""
    pairs = [("> ", ""), ("- ", ""), ("*a ", " a*"), ("**", "**"), ("[", "](mailto:a)"), ("_a ", " a*")]
    for depth, is_shown in run(page, body, [f"{left * 20000}middle{right * 20000}" for left, right in pairs]):
        assert depth < 100 and is_shown
