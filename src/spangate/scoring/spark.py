"""Build and evaluate on the executors of a Spark cluster, with the same code as the local engine.

Tasks write their own parts and result files, and return only names. Parts are evaluated after they are committed:
the revision of a part that never is would be used again, and a rule may look back into another task's runs.
"""

import atexit
import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

from spangate.contract.model import Contract
from spangate.core.lazy import cached_property
from spangate.errors import SpangateError, UnavailableError
from spangate.ingest.redact.settings import RedactionSettings
from spangate.scoring import batch
from spangate.scoring.results import Results
from spangate.scoring.spark_settings import SparkSettings
from spangate.store.s3.settings import S3Settings
from spangate.store.store import Store
from spangate.store.table import File
from spangate.trajectory import backfill

_DEFAULTS = {"spark.app.name": "spangate", "spark.ui.enabled": "false", "spark.log.level": "WARN"}
# Partitions pass through the driver's JVM, so one job takes only so many.
_PARTITIONS_A_JOB = 256
_Given = TypeVar("_Given")
_Made = TypeVar("_Made")
# An executor's process keeps its store, with the indexes of its tables, from one task to the next.
_opened: dict[str, Store] = {}


class SparkEngine(batch.Engine):
    """The application starts when there is first work for it, and ends with the process."""

    def __init__(self, settings: SparkSettings) -> None:
        if not settings.master:
            raise SpangateError("--engine spark needs --spark-master, or spark.master in the settings")
        self._settings = settings
        try:
            from py4j.protocol import Py4JError
            from pyspark.errors import PySparkException
        except ImportError:
            raise SpangateError("--engine spark needs pyspark; install spangate with the extra `spark`") from None
        self._errors = (Py4JError, PySparkException)

    def build(self, store: Store) -> None:
        backfill.run(store, partial(self._spread, partial(_build, _StoreAddress.of(store))))

    def evaluate(self, results: Results, work: Iterable[batch.Work]) -> Iterator[bytes]:
        task = partial(_evaluate, _StoreAddress.of(results.store), results.contract.to_json(), results.facts)
        return self._spread(task, work)

    def _spread(self, task: Callable[[_Given], list[_Made]], partitions: Iterable[_Given]) -> Iterator[_Made]:
        waiting = iter(partitions)
        try:
            while some := list(islice(waiting, _PARTITIONS_A_JOB)):
                yield from self._cluster.parallelize(some, len(some)).flatMap(task).collect()
        except self._errors as error:
            raise UnavailableError(f"Spark at {self._settings.master} failed: {_cause(error)}") from None

    @cached_property
    def _cluster(self) -> Any:
        from pyspark import SparkConf, SparkContext

        # It logs each error a second time, with a traceback.
        logging.getLogger("py4j").setLevel(logging.CRITICAL)
        given = {
            name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in self._settings.properties.items()
        }
        conf = SparkConf().setAll(list((_DEFAULTS | given).items())).setMaster(self._settings.master)
        cluster = SparkContext(conf=conf)
        atexit.register(cluster.stop)
        return cluster


@dataclass(frozen=True)
class _StoreAddress:
    """All that an executor needs to open a store, so that it depends on no settings of its own."""

    code_hash: str
    location: str
    redaction: RedactionSettings
    s3: S3Settings

    @classmethod
    def of(cls, store: Store) -> Self:
        return cls(_code_hash(), store.location, store.redaction, store.s3 if store.is_local else store.s3.completed())

    def open(self) -> Store:
        if _code_hash() != self.code_hash:
            raise SpangateError("an executor has another version of spangate than the driver; install the same")
        if self.location not in _opened:
            _opened[self.location] = Store(self.location, self.redaction, self.s3, create=False)
        return _opened[self.location]


def _build(address: _StoreAddress, partition: backfill.Partition) -> list[File]:
    return [part for part, _ in backfill.write_partition(address.open(), partition)]


def _evaluate(address: _StoreAddress, contract: dict[str, Any], facts: list[str], work: batch.Work) -> list[bytes]:
    return work.do(Results(address.open(), Contract(**contract), facts))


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
