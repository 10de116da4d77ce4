"""Building HTML. A plain string is always text, so users' names and source never become markup."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TypeAlias

from detlint.output.terminal import printable


@dataclass(frozen=True)
class Markup:
    source: str


Content: TypeAlias = "Markup | str | Iterable[Content] | None"


def render(content: Content) -> str:
    if content is None:
        return ""
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return escape(printable(content))
    return "".join(map(render, content))


def tag(name: str, *content: Content, **attributes: str) -> Markup:
    """`name` may carry classes, as in `p.note`. In an attribute's name, `_` stands for `-`."""
    element, *classes = filter(None, name.split("."))
    if classes:
        attributes["class"] = " ".join(classes)
    pairs = "".join(f' {key.replace("_", "-")}="{render(v)}"' for key, v in attributes.items())
    return Markup(f"<{element}{pairs}>{render(content)}</{element}>")


def prose(sentence: str) -> Content:
    """One of our messages, with what it quotes in backticks set as code."""
    parts = sentence.split("`")
    if len(parts) % 2 == 0:
        return sentence
    return [tag("code", part) if index % 2 else part for index, part in enumerate(parts)]


def section(name: str, title: str, *content: Content) -> Markup:
    return tag("section", tag("h2", title), content, id=name)


def note(*content: Content) -> Markup:
    return tag("p.note", content)


def row(*cells: Content, style: str = "") -> Markup:
    return tag(f"tr.{style}", (tag("td", cell) for cell in cells))


def wide_row(columns: int, text: str) -> Markup:
    """Stands for rows that are left out."""
    return tag("tr.omitted", tag("td", text, colspan=str(columns)))


def table(headings: Sequence[Content], rows: Iterable[Markup], style: str = "") -> Markup:
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    return tag("div.scrolls", tag(f"table.{style}", head, tag("tbody", rows)))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
