"""The server's sections of spangate.toml."""

import base64
import binascii
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

_SHORTEST_TOKEN = 16
# A Collector with the default backoff pauses for up to 45 seconds between tries, and then has a backlog to send.
RETRY_WAIT_S = 60.0


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _long_enough(token: SecretStr) -> SecretStr:
    if len(token.get_secret_value()) < _SHORTEST_TOKEN or not token.get_secret_value().isascii():
        raise ValueError(f"needs at least {_SHORTEST_TOKEN} ASCII characters")
    return token


Token = Annotated[SecretStr, AfterValidator(_long_enough)]


class NamedToken(_Section):
    role: Literal["send", "report", "read", "admin"]
    token: Token


class AccessSettings(_Section):
    send_token: Token | None = None
    report_token: Token | None = None
    read_token: Token | None = None
    admin_token: Token | None = None
    # By the name of the person or program that holds it.
    tokens: dict[str, NamedToken] = Field(default_factory=dict)

    @property
    def holders(self) -> list[tuple[str, NamedToken]]:
        shared = [(key.removesuffix("_token"), token) for key, token in self if isinstance(token, SecretStr)]
        unnamed = [(f"the {role} token", NamedToken.model_validate({"role": role, "token": t})) for role, t in shared]
        return [*unnamed, *self.tokens.items()]

    @model_validator(mode="after")
    def _are_distinct(self) -> Self:
        tokens = [each.token.get_secret_value() for _, each in self.holders]
        if len(set(tokens)) < len(tokens):
            raise ValueError("two roles or names share a token, so one could act as the other; give each its own")
        return self


def _is_an_origin(url: str) -> str:
    if not re.fullmatch(r"https?://[^/?#@\s]+/?", url):
        raise ValueError("should be a scheme and a host, such as https://spangate.example.com")
    return url.rstrip("/")


PublicUrl = Annotated[str, AfterValidator(_is_an_origin)]


class TlsSettings(_Section):
    cert: Path | None = None
    key: Path | None = None

    @model_validator(mode="after")
    def _has_both(self) -> Self:
        if (self.cert is None) != (self.key is None):
            raise ValueError("needs both cert and key")
        return self


class WebhookSettings(_Section):
    # A Slack URL is itself a secret.
    url: SecretStr
    format: Literal["standard", "slack", "pagerduty"] = "standard"
    # The signing secret, or PagerDuty's integration key.
    secret: SecretStr | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.url.get_secret_value().startswith(("http://", "https://")):
            raise ValueError("url should start with http:// or https://")
        if self.format == "standard" and not 24 <= len(self.signing_key) <= 64:
            raise ValueError("secret should be whsec_ and then 24 to 64 random bytes in base64")
        if self.format == "pagerduty" and not self.secret:
            raise ValueError("secret should be the integration key of a PagerDuty service")
        return self

    @property
    def signing_key(self) -> bytes:
        try:
            return base64.b64decode((self.secret.get_secret_value() if self.secret else "").removeprefix("whsec_"))
        except (binascii.Error, ValueError):
            return b""


def _fits_a_header(given: Any) -> str:
    """Pydantic's own errors would be shown with the value."""
    if not isinstance(given, str) or not re.fullmatch(r"[ -~]+", given.strip()):
        raise ValueError("should be one line of ASCII text")
    return given.strip()


def _are_headers(given: Any) -> Any:
    if not isinstance(given, dict) or not all(re.fullmatch(r"[A-Za-z0-9_.-]+", name) for name in given):
        raise ValueError('should be a table of names and values, such as { x-api-key = "..." }')
    return given


def _is_an_address(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value())
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or " " in url.get_secret_value():
        raise ValueError("should be an address that starts with http:// or https://")
    return url


_Secret = Annotated[SecretStr, BeforeValidator(_fits_a_header)]


class SinkSettings(_Section):
    format: Literal["otlp", "langfuse", "phoenix"]
    url: Annotated[_Secret, AfterValidator(_is_an_address)]
    # It names the sink's place in the store, so that its address and keys can change.
    name: Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,40}$")] | None = None
    public_key: Annotated[str, BeforeValidator(_fits_a_header)] | None = None
    # Langfuse's secret key, or else a bearer token.
    secret: _Secret | None = None
    headers: Annotated[dict[str, _Secret], BeforeValidator(_are_headers)] = Field(default_factory=dict)
    # Only the runs of these agents, if any are given.
    agents: list[str] = Field(default_factory=list)
    # On its first start, it also sends the verdicts that are already stored.
    backfill: bool = False

    @property
    def label(self) -> str:
        return self.name or self.format

    @model_validator(mode="after")
    def _has_its_keys(self) -> Self:
        if self.format == "langfuse" and not (self.public_key and self.secret):
            raise ValueError("needs public_key and secret, the two keys of a Langfuse project")
        if self.format != "langfuse" and self.public_key:
            raise ValueError("public_key is only for Langfuse; give a token as secret")
        return self


def _are_tables(given: Any) -> Any:
    if not isinstance(given, list) or not all(isinstance(each, dict) for each in given):
        raise ValueError("should be a list of tables, each written as [[sinks]]")
    return given


def _are_named_apart(sinks: list[SinkSettings]) -> list[SinkSettings]:
    labels = [sink.label for sink in sinks]
    if repeated := [label for label in labels if labels.count(label) > 1]:
        raise ValueError(f"two are called {repeated[0]!r}; give each its own name")
    return sinks


Sinks = Annotated[list[SinkSettings], BeforeValidator(_are_tables), AfterValidator(_are_named_apart)]
