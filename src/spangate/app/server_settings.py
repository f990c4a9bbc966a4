"""The server's sections of spangate.toml."""

import base64
import binascii
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, SecretStr, model_validator

_SHORTEST_TOKEN = 16


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _long_enough(token: SecretStr) -> SecretStr:
    if len(token.get_secret_value()) < _SHORTEST_TOKEN or not token.get_secret_value().isascii():
        raise ValueError(f"needs at least {_SHORTEST_TOKEN} ASCII characters")
    return token


Token = Annotated[SecretStr, AfterValidator(_long_enough)]


class AccessSettings(_Section):
    send_token: Token | None = None
    report_token: Token | None = None
    read_token: Token | None = None
    admin_token: Token | None = None

    @model_validator(mode="after")
    def _are_distinct(self) -> Self:
        tokens = [token.get_secret_value() for _, token in self if token]
        if len(set(tokens)) < len(tokens):
            raise ValueError("two roles share a token, which would let an agent vouch for itself; give each its own")
        return self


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
    format: Literal["standard", "slack"] = "standard"
    secret: SecretStr | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.url.get_secret_value().startswith(("http://", "https://")):
            raise ValueError("url should start with http:// or https://")
        if self.format == "standard" and not 24 <= len(self.signing_key) <= 64:
            raise ValueError("secret should be whsec_ and then 24 to 64 random bytes in base64")
        return self

    @property
    def signing_key(self) -> bytes:
        try:
            return base64.b64decode((self.secret.get_secret_value() if self.secret else "").removeprefix("whsec_"))
        except (binascii.Error, ValueError):
            return b""
