"""The [judge] and [simulator] sections of spangate.toml: where calls of a model go, and what they may cost."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr


def _is_http(url: SecretStr) -> SecretStr:
    if not url.get_secret_value().startswith(("http://", "https://")):
        raise ValueError("should start with http:// or https://, as in http://127.0.0.1:8080/v1")
    return url


def _fits_a_header(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("should be one line of ASCII characters")
    return SecretStr(text)


class EndpointSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    # Its name in spangate.toml, for messages.
    section: ClassVar[str]

    # An address can hold a password or a key.
    url: Annotated[SecretStr, AfterValidator(_is_http)] | None = None
    api_key: Annotated[SecretStr, AfterValidator(_fits_a_header)] | None = None
    # For one `judge run` or `eval run`, over all its calls.
    max_tokens: Annotated[int, Field(ge=0)] = 1_000_000
    max_cost_usd: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    max_reply_tokens: Annotated[int, Field(ge=1)] = 1000
    timeout_s: Annotated[float, Field(gt=0, le=3600)] = 120


class JudgeSettings(EndpointSettings):
    section = "judge"

    concurrency: Annotated[int, Field(ge=1, le=64)] = 4


class SimulatorSettings(EndpointSettings):
    """The model that plays a scenario set's simulated users."""

    section = "simulator"

    model: Annotated[str, Field(min_length=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.7
