"""One request of verdicts, as OTLP events, Langfuse scores or Phoenix annotations.

An address, a header and a reply can each hold a key, so no error quotes any of them.
"""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import httpx
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, LogRecord

from spangate.app.server_settings import SinkSettings
from spangate.core import clock
from spangate.errors import UnavailableError
from spangate.ingest.otlp.schema import OWN_VERDICT
from spangate.server.sinks.verdicts import Verdict
from spangate.server.web import links

_TIMEOUT_S, _MOST_REPLY_BYTES, _LONGEST_TEXT = 10, 1 << 20, 200
_PATHS = {"otlp": "/v1/logs", "langfuse": "/api/public/scores", "phoenix": "/v1/trace_annotations"}
_LANGFUSE_ENVIRONMENT = re.compile(r"(?!langfuse)[a-z0-9_-]{1,40}")


class NotDeliveredError(UnavailableError):
    """The whole request is to be sent again."""

    def __init__(self, cause: str, retry_after_s: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_s = retry_after_s


@dataclass
class Receipt:
    # How many verdicts the other side will never take.
    rejected: int = 0
    # The traces that it does not have yet. Their verdicts were not stored.
    missing: set[str] = field(default_factory=set)


class Destination:
    def __init__(self, settings: SinkSettings, public_url: str | None) -> None:
        self._format, self._public_url = settings.format, public_url
        base, path = httpx.URL(settings.url.get_secret_value()), _PATHS[settings.format]
        self._url = base.copy_with(path=base.path.rstrip("/").removesuffix(path) + path)
        headers = httpx.Headers({name: value.get_secret_value() for name, value in settings.headers.items()})
        auth, secret = None, settings.secret and settings.secret.get_secret_value()
        if secret and settings.public_key:
            auth = (settings.public_key, secret)
        elif secret:
            headers["authorization"] = f"Bearer {secret}"
        headers["content-type"] = "application/x-protobuf" if settings.format == "otlp" else "application/json"
        self._client = httpx.Client(headers=headers, auth=auth, timeout=_TIMEOUT_S)

    def send(self, verdicts: Sequence[Verdict]) -> Receipt:
        send = {"otlp": self._to_otlp, "langfuse": self._to_langfuse, "phoenix": self._to_phoenix}[self._format]
        try:
            return send(verdicts)
        except (DecodeError, ValueError, KeyError, TypeError):
            raise NotDeliveredError(f"its answer is not that of {self._format}; check the sink's url") from None

    def _to_otlp(self, verdicts: Sequence[Verdict]) -> Receipt:
        request = ExportLogsServiceRequest()
        group = request.resource_logs.add()
        group.resource.attributes.extend(_attributes({"service.name": "spangate"}))
        scoped = group.scope_logs.add()
        scoped.scope.name = "spangate"
        scoped.log_records.extend(map(self._event, verdicts))
        status, reply = self._post(self._url, request.SerializeToString(), (200, 202, 204, 400))
        # OTLP forbids sending again what got a 400.
        if status == httpx.codes.BAD_REQUEST:
            return Receipt(len(verdicts))
        if reply.startswith(b"{"):
            return Receipt(int(dict(json.loads(reply).get("partialSuccess") or {}).get("rejectedLogRecords", 0)))
        return Receipt(ExportLogsServiceResponse.FromString(reply).partial_success.rejected_log_records)

    def _event(self, verdict: Verdict) -> LogRecord:
        attributes = {
            "gen_ai.evaluation.name": verdict.name,
            "gen_ai.evaluation.score.label": verdict.label,
            "gen_ai.evaluation.score.value": _number(verdict),
            "gen_ai.evaluation.explanation": verdict.explanation or None,
            OWN_VERDICT: verdict.id,
        }
        return LogRecord(
            event_name="gen_ai.evaluation.result",
            time_unix_nano=verdict.time * 1000,
            observed_time_unix_nano=verdict.time * 1000,
            severity_number=SEVERITY_NUMBER_INFO,
            trace_id=bytes.fromhex(verdict.subject.trace_id),
            span_id=bytes.fromhex(verdict.subject.span_id or ""),
            attributes=_attributes(attributes | {f"spangate.{k}": v for k, v in self._metadata(verdict).items()}),
        )

    def _to_langfuse(self, verdicts: Sequence[Verdict]) -> Receipt:
        status, reply = self._post(self._url, json.dumps(list(map(self._score, verdicts))).encode(), (202, 207))
        return Receipt(int(json.loads(reply)["rejected"]) if status == httpx.codes.MULTI_STATUS else 0)

    def _score(self, verdict: Verdict) -> dict[str, Any]:
        environment = verdict.subject.environment or ""
        return {
            # Langfuse replaces a score that has the same id and timestamp.
            "id": verdict.id,
            "timestamp": clock.iso(verdict.subject.minute),
            "traceId": verdict.subject.trace_id,
            "name": verdict.name,
            # A boolean score could not go back to unknown.
            "dataType": "CATEGORICAL",
            "value": verdict.label,
            # Never empty, since an update may keep a field that it leaves out.
            "comment": verdict.explanation or f"{verdict.name} is {verdict.label}.",
            "metadata": self._metadata(verdict),
        } | ({"environment": environment} if _LANGFUSE_ENVIRONMENT.fullmatch(environment) else {})

    def _to_phoenix(self, verdicts: Sequence[Verdict]) -> Receipt:
        # Without `sync`, Phoenix answers first, and later drops the annotations of traces that it lacks.
        url, missing = self._url.copy_set_param("sync", "true"), set[str]()
        while rest := [verdict for verdict in verdicts if verdict.subject.trace_id not in missing]:
            status, reply = self._post(
                url, json.dumps({"data": list(map(self._annotation, rest))}).encode(), (200, 404)
            )
            if status == httpx.codes.OK:
                if len(json.loads(reply)["data"]) != len(rest):
                    raise NotDeliveredError("it did not store every annotation")
                break
            # It stores nothing of such a request, and names the traces that it lacks.
            named = {each.subject.trace_id for each in rest if each.subject.trace_id.encode() in reply}
            if not named:
                raise NotDeliveredError("it answered 404; check the sink's url")
            missing |= named
        return Receipt(missing=missing)

    def _annotation(self, verdict: Verdict) -> dict[str, Any]:
        return {
            # Phoenix replaces an annotation that has the same trace, name and identifier.
            "trace_id": verdict.subject.trace_id,
            "name": verdict.name,
            "identifier": verdict.id,
            "annotator_kind": "LLM" if verdict.is_judged else "CODE",
            "result": {"label": verdict.label, "score": _number(verdict), "explanation": verdict.explanation or None},
            "metadata": self._metadata(verdict),
        }

    def _metadata(self, verdict: Verdict) -> dict[str, str]:
        run = verdict.subject
        known = {"run_id": run.run_id, "agent": run.agent, "release": run.release}
        known["judge_hash" if verdict.is_judged else "contract_hash"] = verdict.definition
        metadata = {name: value[:_LONGEST_TEXT] for name, value in known.items() if value}
        if self._public_url and len(run.run_id) <= _LONGEST_TEXT:
            metadata["url"] = self._public_url + links.run(run.run_id)
        return metadata

    def _post(self, url: httpx.URL, body: bytes, expected: tuple[int, ...]) -> tuple[int, bytes]:
        reply, deadline = b"", time.monotonic() + 2 * _TIMEOUT_S
        try:
            with self._client.stream("POST", url, content=body) as response:
                if (status := response.status_code) not in expected:
                    wait = response.headers.get("retry-after", "")
                    advice = "; check the sink's keys" if status in (401, 403) else ""
                    raise NotDeliveredError(f"it answered {status}{advice}", float(wait) if wait.isdecimal() else 0)
                for piece in response.iter_bytes():
                    reply += piece
                    if len(reply) > _MOST_REPLY_BYTES or time.monotonic() > deadline:
                        raise NotDeliveredError("its answer does not end")
        except httpx.HTTPError as error:
            raise NotDeliveredError(f"it cannot be reached ({type(error).__name__})") from None
        return status, reply


def _number(verdict: Verdict) -> float | None:
    return None if verdict.value is None else float(verdict.value)


def _attributes(values: dict[str, Any]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=AnyValue(string_value=v) if isinstance(v, str) else AnyValue(double_value=v))
        for key, v in values.items()
        if v is not None
    ]
