"""Check partitions on the executors of a Spark cluster, with the same evaluator as the local engine."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from spangate.contract.model import Contract
from spangate.errors import SpangateError, UnavailableError
from spangate.ingest.redact.settings import RedactionSettings
from spangate.scoring import batch
from spangate.scoring.evaluator import Checked
from spangate.scoring.selection import Selection
from spangate.scoring.spark_settings import SparkSettings
from spangate.store.s3.settings import S3Settings
from spangate.store.store import Store
from spangate.store.table import File

_DEFAULTS = {"spark.app.name": "spangate", "spark.ui.enabled": "false", "spark.log.level": "WARN"}
# Results pass through the driver's JVM, so one job takes only so many partitions.
_PARTITIONS_A_JOB = 256


class SparkEngine:
    def __init__(self, settings: SparkSettings) -> None:
        if not settings.master:
            raise SpangateError("--engine spark needs --spark-master, or spark.master in the settings")
        self._settings = settings

    def __call__(
        self, store: Store, contract: Contract, facts: Iterable[str], files: Sequence[File], selection: Selection
    ) -> Iterator[Checked]:
        s3 = store.s3 if store.is_local else store.s3.completed()
        task = _Task(_code_hash(), store.location, store.redaction, s3, contract.to_json(), list(facts), selection)
        by_name = {file.name: file for file in files}
        partitions = [[by_name[name] for name in names] for names in batch.partitions(store, files)]
        with self._cluster() as cluster:
            for start in range(0, len(partitions), _PARTITIONS_A_JOB):
                some = partitions[start : start + _PARTITIONS_A_JOB]
                for tables in cluster.parallelize(some, len(some)).flatMap(task.run).collect():
                    yield Checked(*map(_unpack, tables))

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
    selection: Selection

    def run(self, files: list[File]) -> list[list[bytes]]:
        if _code_hash() != self.code_hash:
            raise SpangateError("an executor has another version of spangate than the driver; install the same")
        store = Store(self.location, self.redaction, self.s3, create=False)
        checked = batch.on_this_machine(store, Contract(**self.contract), self.facts, files, self.selection)
        return [[_pack(t) for t in (each.runs, each.findings, each.left_out) if t is not None] for each in checked]


@cache
def _code_hash() -> str:
    """Of the source, because two builds with one version number can judge a run differently."""
    files = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".sql"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _pack(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(rows)
    return bytes(sink.getvalue())


def _unpack(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def _cause(error: Exception) -> str:
    """The line that names the exception, out of the Java and Python tracebacks around it."""
    lines = [line.strip(": ") for line in str(error).splitlines()]
    named = [line for line in lines if line.partition(": ")[0].endswith(("Error", "Exception"))]
    in_python = [line for line in named if not line.startswith(("org.", "java.", "Caused by"))]
    return (in_python or named or lines or [type(error).__name__])[0][:400]
