"""Wall-clock time as the store keeps it: microseconds since the epoch."""

import time
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now_us() -> int:
    return time.time_ns() // 1000


def now() -> datetime:
    return _EPOCH + timedelta(microseconds=now_us())


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")
