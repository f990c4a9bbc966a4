"""The server's sections of spangate.toml."""

import base64
import binascii
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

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
