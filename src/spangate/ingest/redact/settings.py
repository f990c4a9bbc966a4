"""The `[redaction]` table of spangate.toml."""

from pydantic import BaseModel, ConfigDict, SecretStr, field_validator

from spangate.ingest.redact.patterns import Pattern


class RedactionSettings(BaseModel):
    # An error must not echo its input, which may be the key.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    enabled: bool = True
    keys: list[str] = []
    patterns: list[str] = []
    exempt_keys: list[str] = []
    phone_numbers: bool = False
    ibans: bool = False
    key: SecretStr | None = None

    @field_validator("patterns")
    @classmethod
    def _usable(cls, patterns: list[str]) -> list[str]:
        for source in patterns:
            if Pattern(source).occurs_in(""):
                raise ValueError(f"the pattern {source!r} matches empty text; make it require a character")
        return patterns
