"""The [spark] section of spangate.toml."""

from pydantic import BaseModel, ConfigDict, Field


class SparkSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    master: str | None = None
    # Spark properties, such as "spark.executor.memory".
    properties: dict[str, str | bool | int] = Field(default_factory=dict)
