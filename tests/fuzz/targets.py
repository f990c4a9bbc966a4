"""Each takes any bytes. It may refuse them with a SpangateError, and must not fail in another way."""

import io
import json
from contextlib import suppress

from spangate.contract import load
from spangate.errors import SpangateError
from spangate.ingest import files
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import LOGS
from spangate.ingest.redact.redactor import Redactor
from spangate.ingest.redact.settings import RedactionSettings
from spangate.store import log, outcome_files, outcomes
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig

_REDACTOR = Redactor(RedactionSettings(), b"key")


def traces(data):
    requests = [record.content for record in files.records(io.BytesIO(data))]
    rows = batch.decode([request for request in requests if isinstance(request, batch.Request)], 1).rows
    for table in rows.values():
        table.validate(full=True)
    return {name: _REDACTOR.rows(name, table) for name, table in rows.items()}


def trajectories(data):
    if "spans" in (rows := traces(data)):
        build(rows["spans"], rows.get("logs", LOGS.empty_table()), BuildConfig())


def outcome_file(data):
    with suppress(SpangateError):
        read = [each for each in outcome_files.read(io.BytesIO(data), "file") if isinstance(each, outcomes.Outcome)]
        if read:
            outcomes.to_rows(read, 1, _REDACTOR).validate(full=True)


def contract(data):
    with suppress(SpangateError):
        parsed = load.parse(data.decode(errors="replace"))
        assert load.parse(json.dumps(parsed.to_json())).hash == parsed.hash


def redaction(data):
    text = data.decode(errors="replace")
    redacted = _REDACTOR.texts([text])[0]
    redacted.encode()
    assert _is_document(redacted) or not _is_document(text)


def log_segment(data):
    log.read_segment(io.BytesIO(data))


def _is_document(text):
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


TARGETS = {target.__name__: target for target in (traces, trajectories, outcome_file, contract, redaction, log_segment)}
