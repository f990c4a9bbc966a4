"""Check partitions on the executors of a Spark cluster, with the same evaluator as the local engine."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from spangate.contract.model import Contract
from spangate.errors import SpangateError, UnavailableError
from spangate.ingest.redact.settings import RedactionSettings
from spangate.scoring import batch
from spangate.scoring.results import Results
from spangate.scoring.spark_settings import SparkSettings
from spangate.store.s3.settings import S3Settings
from spangate.store.store import Store

_DEFAULTS = {"spark.app.name": "spangate", "spark.ui.enabled": "false", "spark.log.level": "WARN"}
# Results pass through the driver's JVM, so one job takes only so many partitions.
_PARTITIONS_A_JOB = 256


class SparkEngine:
    def __init__(self, settings: SparkSettings) -> None:
        if not settings.master:
            raise SpangateError("--engine spark needs --spark-master, or spark.master in the settings")
        self._settings = settings

    def __call__(self, results: Results, work: Iterable[batch.Work]) -> Iterator[bytes]:
        task, waiting = _Task.of(results), iter(work)
        with self._cluster() as cluster:
            while some := list(islice(waiting, _PARTITIONS_A_JOB)):
                yield from cluster.parallelize(some, len(some)).flatMap(task.evaluate).collect()

    @contextmanager
    def _cluster(self) -> Iterator[Any]:
        try:
            from py4j.protocol import Py4JError
            from pyspark import SparkConf, SparkContext
            from pyspark.errors import PySparkException
        except ImportError:
            raise SpangateError("--engine spark needs pyspark; install spangate with the extra `spark`") from None
        # It logs each error a second time, with a traceback.
        logging.getLogger("py4j").setLevel(logging.CRITICAL)
        given = {
            name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in self._settings.properties.items()
        }
        try:
            conf = SparkConf().setAll(list((_DEFAULTS | given).items())).setMaster(self._settings.master)
            with SparkContext(conf=conf) as cluster:
                yield cluster
        except (Py4JError, PySparkException) as error:
            raise UnavailableError(f"Spark at {self._settings.master} failed: {_cause(error)}") from None


@dataclass(frozen=True)
class _Task:
    """All that an executor needs, so that it depends on no settings of its own."""

    code_hash: str
    location: str
    redaction: RedactionSettings
    s3: S3Settings
    contract: dict[str, Any]
    facts: list[str]

    @classmethod
    def of(cls, results: Results) -> "_Task":
        store = results.store
        s3 = store.s3 if store.is_local else store.s3.completed()
        return cls(_code_hash(), store.location, store.redaction, s3, results.contract.to_json(), results.facts)

    def evaluate(self, work: batch.Work) -> list[bytes]:
        return work.do(self._results())

    def _results(self) -> Results:
        if _code_hash() != self.code_hash:
            raise SpangateError("an executor has another version of spangate than the driver; install the same")
        store = Store(self.location, self.redaction, self.s3, create=False)
        return Results(store, Contract(**self.contract), self.facts)


@cache
def _code_hash() -> str:
    """Of the source, because two builds with one version number can judge a run differently."""
    files = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".sql"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _cause(error: Exception) -> str:
    """The line that names the exception, out of the Java and Python tracebacks around it."""
    lines = [line.strip(": ") for line in str(error).splitlines()]
    named = [line for line in lines if line.partition(": ")[0].endswith(("Error", "Exception"))]
    in_python = [line for line in named if not line.startswith(("org.", "java.", "Caused by"))]
    return (in_python or named or lines or [type(error).__name__])[0][:400]
