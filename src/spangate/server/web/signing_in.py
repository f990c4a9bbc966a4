"""A browser trades the read or the admin token for a cookie, which the pages accept and the API does not."""

import re

from fastapi import Response

from spangate.errors import ForbiddenError, UnauthenticatedError
from spangate.server.access import SESSION_S, Role
from spangate.server.web.page_request import SESSION_COOKIE, Anyone, Form, page_router, sign_in_page

router = page_router()
# A browser reads //host and /\host as another site, and drops tabs and line breaks first.
_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/sign-in")
def ask(visit: Anyone, next: str = "/") -> Response:
    return sign_in_page(visit, 200, next, {})


@router.post("/sign-in")
def sign_in(visit: Anyone, form: Form) -> Response:
    access, following = visit.service.access, form.get("next", "")
    following = following if _OWN_ADDRESS.fullmatch(following) else "/"
    try:
        access.require(token := form.get("token", "").strip(), Role.READ)
    except (UnauthenticatedError, ForbiddenError):
        return sign_in_page(visit, 401, following, form if "resend" in form else {}, refused=True)
    response = visit.redirect(following)
    if "resend" in form:
        # The browser then posts the same fields there, with its new cookie.
        response.status_code = 307
    if not access.is_open:
        # The origin has the scheme that the browser sees, even where a proxy ends TLS.
        secure = visit.request.headers.get("origin", "").startswith("https:")
        response.set_cookie(SESSION_COOKIE, access.session(token), SESSION_S, secure=secure, httponly=True)
    return response


@router.post("/sign-out")
def sign_out(visit: Anyone) -> Response:
    if visit.service.access.token_of_session(session := visit.request.cookies.get(SESSION_COOKIE, "")):
        visit.service.sign_outs.add(session)
    response = visit.redirect("/")
    response.delete_cookie(SESSION_COOKIE)
    return response
