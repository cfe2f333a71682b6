"""A whole page, which holds all that it needs and may fetch nothing."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gbndsl import __version__
from gbndsl.diagnostics import Diagnostic, render_diagnostic
from gbndsl.report.markup import as_text


def render_page(template: str, diagnostics: Iterable[Diagnostic], **context: Any) -> str:
    style, script = _asset("page.css"), _asset("page.js")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    problems = [(each.severity, render_diagnostic(each)) for each in diagnostics]
    assets = {"style": style, "script": script, "policy": Markup(policy), "version": __version__}
    return _environment().get_template(template).render(assets, problems=problems, **context)


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("gbndsl.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: as_text(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _asset(name: str) -> Markup:
    return Markup(_environment().get_template(name).render())


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
