"""Canary events as Standard Webhooks, Slack messages or PagerDuty events. The log of events is the outbox."""

import base64
import hashlib
import hmac
import json
import logging
import random
import time
from typing import Any

import httpx

from spangate.app.server_settings import WebhookSettings
from spangate.canary.canary import NO_CAVEATS
from spangate.canary.registry import Event, Registry
from spangate.core import clock
from spangate.server import alert_formats
from spangate.server.metrics import Metrics
from spangate.server.web import links
from spangate.store.store import Store

_logger = logging.getLogger(__name__)
_TYPES = {
    "declared": "canary.declared",
    "promote": "canary.promoted",
    "abort": "canary.aborted",
    "closed": "canary.closed",
    "alert": "monitor.alerting",
    "resolved": "monitor.resolved",
}
_TIMEOUT_S, _LONGEST_PAUSE_S, _GIVE_UP_AFTER_S = 15, 300, 3 * 86400
_MOST_REASONS, _LONGEST_TEXT = 5, 500


def signature(key: bytes, message_id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


class Outbox:
    """Delivers each event to one endpoint at least once. A file records which events are still owed."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        settings: WebhookSettings,
        metrics: Metrics,
        public_url: str | None = None,
    ) -> None:
        self._public_url, self._is_pager = public_url, settings.format == "pagerduty"
        self._registry, self._settings, self._metrics = registry, settings, metrics
        self._url = settings.url.get_secret_value()
        # Every PagerDuty service has the same address, and a key of its own.
        self._routing_key = settings.secret.get_secret_value() if self._is_pager and settings.secret else ""
        self.name = f"webhook-{hashlib.sha256((self._url + self._routing_key).encode()).hexdigest()[:12]}"
        self._store = store
        note = store.sealed_note(f"{self.name}.json", "delete it; the events that it still owed are not sent")
        # A new endpoint starts from now, and is not sent the past.
        saved: dict[str, Any] = json.loads(note) if note else {"seen": len(registry.events()), "owed": []}
        # In a copy of a store, this file can be newer than the events.
        self._seen: int = min(saved["seen"], len(registry.events()))
        # For each owed event's number: how often it has failed, and when to try next.
        self._owed: dict[int, tuple[int, float]] = {n: (0, 0.0) for n in saved["owed"] if n < self._seen}
        self._gone = False
        self._client = httpx.Client(timeout=_TIMEOUT_S)
        self._save()

    @property
    def owed(self) -> int:
        return len(self._owed)

    def deliver(self) -> None:
        events = self._registry.events()
        before = (self._seen, set(self._owed))
        wanted = alert_formats.PAGING if self._is_pager else _TYPES
        self._owed |= {n: (0, 0.0) for n in range(self._seen, len(events)) if events[n].kind in wanted}
        self._seen = len(events)
        for number, (failures, due) in sorted(self._owed.items()):
            # A resolution that overtook its alert would leave the incident open.
            if self._is_pager and number > min(self._owed):
                break
            if self._gone or due > clock.monotonic():
                continue
            result = self._send(number, events[number])
            if result != "delivered" and (clock.now() - events[number].time).total_seconds() > _GIVE_UP_AFTER_S:
                result = "abandoned"
            self._metrics.deliveries.labels(result).inc()
            if result in ("delivered", "abandoned"):
                del self._owed[number]
                continue
            pause = min(2.0 ** min(failures, 20), _LONGEST_PAUSE_S) * random.uniform(0.8, 1.2)
            self._owed[number] = (failures + 1, clock.monotonic() + pause)
            if result == "unreachable":
                break
        if before != (self._seen, set(self._owed)):
            self._save()

    def _send(self, number: int, event: Event) -> str:
        payload = self._payload(event)
        if self._settings.format == "slack":
            payload = alert_formats.slack(payload)
        elif self._is_pager:
            payload = alert_formats.pagerduty(payload, self._routing_key)
        body = json.dumps(payload).encode()
        headers = {"content-type": "application/json"}
        if self._settings.format == "standard":
            message_id, timestamp = f"evt_{clock.microseconds(event.time)}_{number + 1}", int(time.time())
            headers |= {"webhook-id": message_id, "webhook-timestamp": str(timestamp)}
            headers["webhook-signature"] = signature(self._settings.signing_key, message_id, timestamp, body)
        try:
            with self._client.stream("POST", self._url, content=body, headers=headers) as response:
                status = response.status_code
        except (httpx.HTTPError, httpx.InvalidURL):
            return "unreachable"
        if status == httpx.codes.GONE:
            _logger.error("%s answered 410 Gone, so it gets nothing more until the server restarts", self.name)
            self._gone = True
        if self._is_pager and status == httpx.codes.BAD_REQUEST:
            _logger.error("PagerDuty refused an event of %s as invalid; check its integration key", self.name)
            return "abandoned"
        return "delivered" if httpx.codes.is_success(status) else "refused"

    def _payload(self, event: Event) -> dict[str, Any]:
        canary = self._registry.get(event.canary)
        reasons = [
            reason
            | {"reason": reason["reason"][:_LONGEST_TEXT], "example_runs": [r[:200] for r in reason["example_runs"]]}
            for reason in event.detail.get("reasons", [])[:_MOST_REASONS]
        ]
        data = {"canary": canary.name, "contract": canary.contract.name, "contract_hash": canary.contract.hash}
        declared = canary.declaration.model_dump(include={"release", "baseline", "environment", "agent"})
        details = data | declared | {"shadow": canary.shadow, "reasons": reasons, "by": event.detail.get("by")}
        details["url"] = self._public_url and self._public_url + links.canary(canary.name)
        for key in NO_CAVEATS:
            details[key] = [each | {"message": each["message"][:_LONGEST_TEXT]} for each in event.detail.get(key, [])]
        return {"type": _TYPES[event.kind], "timestamp": clock.iso(event.time), "data": details}

    def _save(self) -> None:
        state = {"seen": self._seen, "owed": sorted(self._owed)}
        self._store.write_sealed_note(f"{self.name}.json", json.dumps(state).encode())
