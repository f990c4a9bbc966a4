"""The [s3] section of spangate.toml, and the client options that follow from it."""

import os
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from spangate.errors import SpangateError

# With any of these delta-rs looks for credentials by itself, or gives up conditional writes.
_REFUSED_VARIABLES = ("AWS_S3_LOCKING_PROVIDER", "AWS_S3_ALLOW_UNSAFE_RENAME", "AWS_FORCE_CREDENTIAL_LOAD")
_KEYS = ("access_key_id", "secret_access_key", "session_token")


class S3Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    endpoint: str | None = None
    region: str | None = None
    access_key_id: SecretStr | None = None
    secret_access_key: SecretStr | None = None
    session_token: SecretStr | None = None
    # "platform" lets the client ask a web identity, container or instance metadata service.
    credentials: Literal["keys", "platform"] = "keys"
    read_only: bool = False
    timeout_seconds: int = Field(default=30, ge=1, le=3600)
    lease_seconds: float = Field(default=15, ge=1, le=3600)

    def completed(self, environment: Mapping[str, str] = os.environ) -> "S3Settings":
        """With what is unset taken from the AWS_ variables. The result has an endpoint and a region."""
        if refused := [name for name in _REFUSED_VARIABLES if name in environment]:
            raise SpangateError(f"{refused[0]} is set, and an S3 store is not safe with it; unset it")
        region = self.region or environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION")
        endpoint = self.endpoint or environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL")
        if not (region or endpoint):
            raise SpangateError("an S3 store needs s3.region (AWS_REGION), or s3.endpoint (AWS_ENDPOINT_URL)")
        # Always explicit: without an endpoint, delta-rs starts the AWS SDK, which asks the metadata service.
        endpoint = endpoint or f"https://s3.{region}.amazonaws.com"
        if not endpoint.startswith(("http://", "https://")):
            raise SpangateError(f"the S3 endpoint {endpoint!r} should start with http:// or https://")
        keys = {key: getattr(self, key) for key in _KEYS}
        if not any(keys.values()):
            keys = {key: SecretStr(environment.get(f"AWS_{key.upper()}", "")) or None for key in _KEYS}
        if self.credentials == "keys" and not (keys["access_key_id"] and keys["secret_access_key"]):
            raise SpangateError(
                "an S3 store needs s3.access_key_id and s3.secret_access_key (AWS_ACCESS_KEY_ID and "
                'AWS_SECRET_ACCESS_KEY), or s3.credentials = "platform" to use the role of this machine or pod'
            )
        return self.model_copy(update={"endpoint": endpoint.rstrip("/"), "region": region or "us-east-1", **keys})

    def connection(self) -> dict[str, str]:
        """Of completed settings, in the words of the Rust object_store crate, which both clients use."""
        keys = {f"aws_{key}": value.get_secret_value() for key in _KEYS if (value := getattr(self, key))}
        return keys | {
            "aws_endpoint": str(self.endpoint),
            # The crate would prefer AWS_ENDPOINT_URL_S3 to the line above.
            "aws_endpoint_url_s3": str(self.endpoint),
            "aws_region": str(self.region),
            "aws_virtual_hosted_style_request": "false",
            "aws_conditional_put": "etag",
        }

    def transport(self) -> dict[str, str]:
        plain = str(self.endpoint).startswith("http://")
        return {"allow_http": str(plain).lower(), "timeout": f"{self.timeout_seconds}s"}
