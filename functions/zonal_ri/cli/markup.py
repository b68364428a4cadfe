"""HTML in which a string is always text. `_escaped` is the one place where that is made so."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

from zonal_ri.text import printable

_WITHOUT_AN_END_TAG = {"meta", "wbr"}


@dataclass(frozen=True)
class Markup:
    source: str


Content = str | Markup | Iterable["Content"] | None


def element(name: str, /, *content: Content, **attributes: str) -> Markup:
    """In an attribute's name, `_` stands for `-`, or at the end for nothing, as in `class_`."""
    spelled = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items()
    )
    end = "" if name in _WITHOUT_AN_END_TAG else f"</{name}>"
    return Markup(f"<{name}{spelled}>{_source(content)}{end}")


def _source(content: Content) -> str:
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return _escaped(content)
    return "".join(map(_source, content or ()))


def _escaped(text: str) -> str:
    """As ASCII, so that the page survives any terminal's encoding, and any mail program's."""
    return escape(printable(text)).encode("ascii", "xmlcharrefreplace").decode()
