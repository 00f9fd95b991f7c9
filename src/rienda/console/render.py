"""Templates. What they print is escaped and, unless it is prose, shows its hidden characters."""

import json
from decimal import Decimal
from typing import Any

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from rienda.console.guard import csrf_token, is_api, root
from rienda.text import inert, storable, visible
from rienda.times import moment


def spelled(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 60 else json.dumps(value, ensure_ascii=False, indent=2)


def _exact(value: Any) -> Markup:
    """For what a person must judge: each hidden character is spelled out and marked."""
    text = spelled(value)
    marks = {ord(c): f"<mark>{visible(c)}</mark>" for c in set(text) if visible(c) != c}
    return Markup(str(escape(text)).translate(marks))


def _when(seconds: float) -> Markup:
    when = moment(seconds)
    stamp = when.isoformat(timespec="seconds")
    return Markup(f'<time datetime="{stamp}">{when:%d %b %Y, %H:%M} UTC</time>')


def _dollars(cost: Decimal) -> str:
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}"


def _printed(value: Any) -> Any:
    return visible(value) if type(value) is str else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("rienda.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_printed,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "exact": _exact,
    "prose": lambda text: escape(inert(text)),
    "spelled": spelled,
    "when": _when,
    "dollars": _dollars,
    "figure": "{:,}".format,
}


def page(request: Request, name: str, status: int = 200, **values: Any) -> Response:
    who = request.scope.get("rienda.token")
    common = {"root": root(request), "who": who, "csrf": csrf_token(request), "waiting": 0}
    return HTMLResponse(_templates.get_template(f"{name}.html").render(common | values), status)


def refusal(request: Request, status: int, reason: str) -> Response:
    """JSON for programs and for the console's own script, and a page for anyone else."""
    response: Response
    if is_api(request) or request.headers.get("accept") == "application/json":
        response = JSONResponse({"detail": storable(reason)}, status)
    elif status == 401:
        response = page(request, "signin", status)
    else:
        response = page(request, "problem", status, reason=reason)
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
