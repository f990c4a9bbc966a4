"""Who may do what. With no token set, anyone who can connect may do anything, but no web page may."""

import hmac
import ipaddress
import secrets
import time
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import urlsplit

from spangate.app.server_settings import AccessSettings
from spangate.errors import ForbiddenError, UnauthenticatedError

SESSION_S = 7 * 24 * 3600


class Role(StrEnum):
    SEND = "send"
    REPORT = "report"
    READ = "read"
    ADMIN = "admin"


class Caller(NamedTuple):
    # For the audit trail.
    name: str
    role: Role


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
        self._tokens = {
            each.token.get_secret_value().encode(): Caller(name, Role(each.role)) for name, each in settings.holders
        }
        self._local_only = is_loopback(host)

    @property
    def is_open(self) -> bool:
        return not self._tokens

    def require(self, token: str | None, *roles: Role) -> Caller:
        """Who holds the token, if their role is one of `roles` or admin."""
        if self.is_open:
            return Caller("a caller with no token", Role.ADMIN)
        given = (token or "").encode(errors="replace")
        caller = next((caller for known, caller in self._tokens.items() if hmac.compare_digest(known, given)), None)
        needed = " or ".join(roles)
        if caller is None:
            raise UnauthenticatedError(f"this needs the {needed} token, as Authorization: Bearer TOKEN")
        if caller.role not in (*roles, Role.ADMIN):
            raise ForbiddenError(f"this needs the {needed} token, and the {caller.role} token was given")
        return caller

    def session(self, token: str) -> str:
        """For a browser's cookie, as EXPIRY.ID.SIGNATURE. It does not reveal the token, and ends when that changes."""
        return _signed(token.encode(), f"{int(time.time()) + SESSION_S}.{secrets.token_hex(16)}")

    def token_of_session(self, session: str) -> str | None:
        claim, given = session.rpartition(".")[0], session.encode(errors="replace")
        for token in self._tokens:
            if hmac.compare_digest(_signed(token, claim).encode(errors="replace"), given):
                return token.decode() if time.time() < expiry_of(session) else None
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


def expiry_of(session: str) -> int:
    return int(session.partition(".")[0])


def _signed(token: bytes, claim: str) -> str:
    return f"{claim}.{hmac.new(token, f'session until {claim}'.encode(errors='replace'), 'sha256').hexdigest()}"


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
