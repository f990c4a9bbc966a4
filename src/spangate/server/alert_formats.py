"""A canary event's payload as a Slack message, and as an event for PagerDuty's Events API v2."""

import hashlib
from typing import Any

Json = dict[str, Any]
# The events that page someone, or that end a page.
PAGING = ("abort", "alert", "resolved")
_MOST_WARNINGS, _LONGEST_SUMMARY = 5, 1024


def slack(payload: Json) -> Json:
    """As plain text, with Slack's three control characters escaped, so that a trace can mention no one."""
    data = payload["data"]
    lines = [_title(payload)]
    lines += [f"Warning: {warning['message']}" for warning in data["warnings"][:_MOST_WARNINGS]]
    lines += [
        " ".join([reason["reason"], *(f"Example: {run}" for run in reason["example_runs"][:1])])
        for reason in data["reasons"]
    ]
    text = "\n".join(lines).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text += f"\n<{data['url']}>" if data["url"] else ""
    return {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}


def pagerduty(payload: Json, routing_key: str) -> Json:
    """An abort is one incident. Each of a monitor's alerts is another, which its resolution ends."""
    data, is_abort = payload["data"], payload["type"] == "canary.aborted"
    about = [] if is_abort else [(reason["id"], reason["slice"]) for reason in data["reasons"]]
    # PagerDuty takes keys of at most 255 characters.
    event = {
        "routing_key": routing_key,
        "dedup_key": hashlib.sha256(repr((data["canary"], about)).encode()).hexdigest(),
    }
    if payload["type"] == "monitor.resolved":
        return event | {"event_action": "resolve"}
    summary = ". ".join([_title(payload), *(reason["reason"] for reason in data["reasons"][:1])])
    return event | {
        "event_action": "trigger",
        "payload": {
            "summary": summary[:_LONGEST_SUMMARY],
            "severity": "warning" if data["shadow"] else "critical",
            "source": "spangate",
            "timestamp": payload["timestamp"],
            "component": data["contract"],
            "class": payload["type"],
            "custom_details": data,
        },
        "links": [{"href": data["url"], "text": "The canary's page"}] if data["url"] else [],
    }


def _title(payload: Json) -> str:
    data = payload["data"]
    title = f"{payload['type'].replace('.', ' ').capitalize()}: {data['canary']} (release {data['release']})"
    return title + (", in shadow mode" if data["shadow"] else "") + (f", by {data['by']}" if data["by"] else "")
