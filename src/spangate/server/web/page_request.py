"""What every page shares: who is asking, forms from this origin alone, and errors as pages.

A page takes `Reading` or `Administering`, and a POST takes `Form` as well.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from spangate.errors import ForbiddenError, MalformedError, SpangateError, UnauthenticatedError
from spangate.server import bodies, statuses
from spangate.server.access import Caller, Role, token_in
from spangate.server.routes.dependencies import Running
from spangate.server.service import Service
from spangate.server.web import rendering

_logger = logging.getLogger(__name__)
SESSION_COOKIE = "spangate_session"
_MAX_FORM_BYTES, _MOST_FIELDS = 1 << 20, 200
_PATIENCE_S = 0.5
# The fields of forms in which people write at length. A refusal shows them again.
_WRITTEN = ("reason", "note", "query")
_BROKEN = "this page could not be made, and the server's log says why. The other pages and the API may still work"
HEADERS = {
    "Content-Security-Policy": f"{rendering.POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    # With no-referrer, a browser would send `Origin: null` with this site's own forms.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class PageRequest:
    request: Request
    service: Service
    caller: Caller | None
    # When to stop waiting for background work, and answer with what there is.
    deadline: float = field(default_factory=lambda: time.monotonic() + _PATIENCE_S)

    @property
    def is_admin(self) -> bool:
        return self.caller is not None and self.caller.role is Role.ADMIN

    @property
    def address(self) -> str:
        """The path and query as the browser sent them."""
        path, query = (self.request.scope[part].decode("latin-1") for part in ("raw_path", "query_string"))
        return f"{path}?{query}" if query else str(path)

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        text = rendering.render(template, visit=self, menu=self.request.app.state.menu, **values)
        return HTMLResponse(text, status, HEADERS)

    def redirect(self, address: str) -> Response:
        return RedirectResponse(address, 303, HEADERS)


def _caller(request: Request, service: Service, needed: Role) -> Caller:
    session = request.cookies.get(SESSION_COOKIE, "")
    signed_in = None if session in service.sign_outs else service.access.token_of_session(session)
    return service.access.require(token_in(request.headers) or signed_in, needed)


def _visiting(needed: Role | None) -> Callable[..., Awaitable[PageRequest]]:
    async def visit(request: Request, service: Running) -> PageRequest:
        return PageRequest(request, service, _caller(request, service, needed) if needed else _reader(request, service))

    return visit


def _reader(request: Request, service: Service) -> Caller | None:
    try:
        return _caller(request, service, Role.READ)
    except SpangateError:
        return None


Anyone = Annotated[PageRequest, Depends(_visiting(None))]
Reading = Annotated[PageRequest, Depends(_visiting(Role.READ))]
Administering = Annotated[PageRequest, Depends(_visiting(Role.ADMIN))]


async def _form(request: Request, service: Running) -> dict[str, str]:
    request.state.form = {}
    with service.intake.room() as claim:
        body = await bodies.read(request, _MAX_FORM_BYTES, claim)
    try:
        fields = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MOST_FIELDS)
    except ValueError as error:
        raise MalformedError(f"the form cannot be read: {error}") from None
    form = request.state.form = {name: value.replace("\r\n", "\n") for name, value in fields}
    return form


Form = Annotated[dict[str, str], Depends(_form)]


async def _names_its_origin(request: Request) -> None:
    """Every route refuses another origin. A cookie travels by itself, so a form must also say where it is from."""
    if request.method != "GET" and "origin" not in request.headers and not token_in(request.headers):
        raise ForbiddenError("a form must come from these pages, and this one has no Origin header")
    request.state.is_own_form = request.method == "POST"


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                return await handle(request)
            except (SpangateError, OSError, RequestValidationError) as error:
                return refusal(request, error, await _sent(request))
            except Exception:
                _logger.exception("the page %r failed", request.url.path)
                return _error_page(request, 500, _BROKEN, await _sent(request))

        return answer


async def _sent(request: Request) -> dict[str, str]:
    """The fields of a refused form, if it came from these pages. Access is refused before a form is read."""
    if not getattr(request.state, "is_own_form", False):
        return {}
    if not hasattr(request.state, "form"):
        with suppress(SpangateError, ClientDisconnect):
            await _form(request, request.app.state.service)
    return dict(request.state.form)


def refusal(request: Request, error: Exception, form: dict[str, str] | None = None) -> Response:
    status, form = statuses.status_of(error), form or {}
    if isinstance(error, UnauthenticatedError):
        visit = PageRequest(request, request.app.state.service, None)
        response = sign_in_page(visit, status.http, visit.address if request.method == "GET" or form else "/", form)
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        response = _error_page(request, status.http, f"{first['loc'][-1]}: {first['msg']}", form)
    else:
        response = _error_page(request, status.http, str(error), form)
    response.headers.update(statuses.headers(status))
    return response


def sign_in_page(visit: PageRequest, status: int, following: str, form: dict[str, str], **values: Any) -> Response:
    """`form` is one that waits to be sent to `following`. The page carries it along, without any token."""
    pending = {name: value for name, value in form.items() if name not in ("token", "next", "resend")}
    return visit.page("sign_in.html", status, next=following, pending=pending, written=_written(form), **values)


def _error_page(request: Request, status: int, text: str, form: dict[str, str]) -> Response:
    visit = PageRequest(request, request.app.state.service, _reader(request, request.app.state.service))
    return visit.page("error.html", status, code=status, text=text, written=_written(form))


def _written(form: dict[str, str]) -> dict[str, str]:
    return {name: form[name] for name in _WRITTEN if form.get(name, "").strip()}


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, include_in_schema=False, dependencies=[Depends(_names_its_origin)])
