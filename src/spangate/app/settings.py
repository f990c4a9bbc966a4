"""spangate.toml, with overrides from the environment. docs/settings.md describes every key."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_origin

from pydantic import BaseModel, ConfigDict, Field

from spangate.app.server_settings import RETRY_WAIT_S, AccessSettings, PublicUrl, Sinks, TlsSettings, WebhookSettings
from spangate.contract.values import Duration
from spangate.core.messages import validated
from spangate.errors import MalformedError
from spangate.ingest.redact.settings import RedactionSettings
from spangate.judge.settings import JudgeSettings, SimulatorSettings
from spangate.maintenance.settings import RetentionSettings, SamplingSettings
from spangate.scoring.spark_settings import SparkSettings
from spangate.store.s3.settings import S3Settings
from spangate.trajectory.build_config import BuildConfig, Price, RunSettings

DEFAULT_FILE = Path("spangate.toml")
_PREFIX = "SPANGATE_"


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    # Where people reach the pages, for the links in alerts.
    public_url: PublicUrl | None = None
    # How long senders may take to retry what the server missed.
    retry_wait: Duration = RETRY_WAIT_S
    runs: RunSettings = RunSettings()
    redaction: RedactionSettings = RedactionSettings()
    retention: RetentionSettings = RetentionSettings()
    sampling: SamplingSettings = SamplingSettings()
    access: AccessSettings = AccessSettings()
    tls: TlsSettings = TlsSettings()
    s3: S3Settings = S3Settings()
    spark: SparkSettings = SparkSettings()
    judge: JudgeSettings = JudgeSettings()
    simulator: SimulatorSettings = SimulatorSettings()
    webhooks: list[WebhookSettings] = Field(default_factory=list)
    sinks: Sinks = Field(default_factory=list)
    prices: dict[str, Price] = Field(default_factory=dict)

    @property
    def config(self) -> BuildConfig | None:
        """None when nothing was said about runs or prices, and the store's own recipe should stand."""
        if not self.model_fields_set & {"runs", "prices"}:
            return None
        return BuildConfig(**self.runs.model_dump(), prices=self.prices)


def load(environment: Mapping[str, str] = os.environ) -> Settings:
    named = environment.get(f"{_PREFIX}CONFIG")
    path = Path(named or DEFAULT_FILE)
    data = _parse(_text(path), str(path)) if named or path.exists() else {}
    overridden = []
    for section, field in Settings.model_fields.items():
        is_model = isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)
        keys = field.annotation.model_fields if is_model and field.annotation else {None: field}
        for key, inner in keys.items():
            name = "_".join(filter(None, [_PREFIX + section, key])).upper()
            if name in environment:
                overridden.append(name)
                is_table = get_origin(inner.annotation) in (list, dict)
                value = _parse(f"value = {environment[name]}", name)["value"] if is_table else environment[name]
                given = data.get(section)
                data[section] = value if key is None else (given if isinstance(given, dict) else {}) | {key: value}
    return validated(Settings, data, " or ".join([str(path), *overridden]))


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        # With a letter replaced, a key to redact would never match.
        raise MalformedError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _parse(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise MalformedError(f"{name}: invalid TOML: {error}") from None
