"""Wall-clock time as the store keeps it: microseconds since the epoch."""

import time
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now_us() -> int:
    return time.time_ns() // 1000


def monotonic() -> float:
    """Seconds, for pacing work. Tests that control the time replace this and `now_us`."""
    return time.monotonic()


def now() -> datetime:
    return moment(now_us())


def moment(us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=us)


def microseconds(of: datetime) -> int:
    return (of - _EPOCH) // timedelta(microseconds=1)


def iso(time_: datetime) -> str:
    return time_.astimezone(UTC).isoformat().replace("+00:00", "Z")
