"""Templates to HTML. Text from traces is shown, never obeyed: no markup, no control codes.

The style and the script are part of each page, so that a page saved to a file is whole.
"""

import base64
import hashlib
import re
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from spangate.core.messages import count
from spangate.evidence.reason import shown
from spangate.insight.changes.titles import title
from spangate.server.web import content, formats, links

# Control characters but tab and newline, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def _static(suffix: str) -> str:
    found = sorted(files(str(__package__)).joinpath("static").iterdir(), key=lambda file: file.name)
    return "".join(file.read_text(encoding="utf-8") for file in found if file.name.endswith(suffix))


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


_STYLE, _SCRIPT = _static(".css"), _static(".js")
POLICY = (
    f"default-src 'none'; style-src {_source(_STYLE)}; script-src {_source(_SCRIPT)}; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'"
)

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(str(__package__)),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"style": Markup(_STYLE), "script": Markup(_SCRIPT), "policy": POLICY, "links": links}
_templates.filters |= {"shown": shown, "counted": count, "change_title": title, **formats.FILTERS, **content.FILTERS}


def render(template: str, **values: Any) -> str:
    """Without a `visit` among the values, the page has no menu, no script and no links."""
    text = _templates.get_template(template).render({"visit": None} | values)
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
