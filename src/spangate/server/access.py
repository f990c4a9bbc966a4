"""Who may do what. With no token set, anyone who can connect may do anything, but no web page may."""

import hmac
import ipaddress
import time
from collections.abc import Mapping
from enum import StrEnum
from urllib.parse import urlsplit

from spangate.app.server_settings import AccessSettings
from spangate.errors import ForbiddenError, UnauthenticatedError

SESSION_S = 7 * 24 * 3600


class Role(StrEnum):
    SEND = "send"
    REPORT = "report"
    READ = "read"
    ADMIN = "admin"


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def token_in(headers: Mapping[str, str]) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key")


class Access:
    def __init__(self, settings: AccessSettings, host: str) -> None:
        given = {role: getattr(settings, f"{role}_token") for role in Role}
        self._tokens = {role: token.get_secret_value().encode() for role, token in given.items() if token}
        self._local_only = is_loopback(host)

    @property
    def is_open(self) -> bool:
        return not self._tokens

    def require(self, token: str | None, *roles: Role) -> Role:
        """The caller's role, if it is one of `roles` or admin."""
        if self.is_open:
            return Role.ADMIN
        given = (token or "").encode(errors="replace")
        role = next((role for role, known in self._tokens.items() if hmac.compare_digest(known, given)), None)
        needed = " or ".join(roles)
        if role is None:
            raise UnauthenticatedError(f"this needs the {needed} token, as Authorization: Bearer TOKEN")
        if role not in (*roles, Role.ADMIN):
            raise ForbiddenError(f"this needs the {needed} token, and the {role} token was given")
        return role

    def session(self, role: Role) -> str:
        """For a browser's cookie. It does not reveal the token, and ends when that changes."""
        return _signed(self._tokens[role], str(int(time.time()) + SESSION_S))

    def token_of_session(self, session: str) -> str | None:
        expiry, given = session.partition(".")[0], session.encode(errors="replace")
        for token in self._tokens.values():
            if hmac.compare_digest(_signed(token, expiry).encode(errors="replace"), given):
                return token.decode() if time.time() < int(expiry) else None
        return None

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """A browser says where a request comes from. A page can also point its own name at this machine."""
        host, origin = headers.get("host", ""), headers.get("origin")
        follows_link = headers.get("sec-fetch-mode") == "navigate" and origin is None
        from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_link
        if from_elsewhere or (origin is not None and origin.partition("://")[2] != host):
            raise ForbiddenError("requests from web pages of another origin are refused")
        if self.is_open and self._local_only and host and not is_loopback(_hostname(host)):
            raise ForbiddenError("without tokens, this server answers only to localhost and loopback addresses")


def _signed(token: bytes, expiry: str) -> str:
    return f"{expiry}.{hmac.new(token, f'session until {expiry}'.encode(errors='replace'), 'sha256').hexdigest()}"


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
