"""Feature flags: which release a user gets, and whether a tool is fit to use."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from spangate.canary.canary import Canary
from spangate.canary.monitoring import TOOL_FAILURES
from spangate.canary.registry import Registry
from spangate.errors import NotFoundError

TOOL_PREFIX = "tool."
# More than someone who is trying the flag out would ask for.
_USERS_TO_BE_IN_USE = 20


@dataclass(frozen=True)
class Flag:
    key: str
    # None says to use the default in the caller's code.
    value: str | bool | None
    variant: str
    reason: str = "STATIC"
    metadata: dict[str, str] = field(default_factory=dict)


class NoTargetingKeyError(Exception):
    pass


class NoEnvironmentError(Exception):
    pass


class FlagUse:
    """Notices when the flag really routes a canary's users, since only then does its default weight mean anything."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._users: dict[str, set[int]] = {}

    def notice(self, flag: Flag, user: str | None) -> None:
        if flag.reason == "SPLIT":
            users = self._users.setdefault(flag.metadata["canary"], set())
            if len(users) < _USERS_TO_BE_IN_USE:
                users.add(hash(user))

    def record(self) -> None:
        """Apart from `notice`, so that evaluating a flag never waits for a write."""
        for canary in self._registry.last_known():
            if not canary.is_watched:
                self._users.pop(canary.name, None)
            elif not canary.weights and len(self._users.get(canary.name, ())) >= _USERS_TO_BE_IN_USE:
                self._registry.note_split(canary.name)


def keys(canaries: Sequence[Canary]) -> list[str]:
    """Those worth listing. A closed canary's name, and any tool's, can still be asked for."""
    routing = _routing(canaries)
    names = [*(c.name for c in routing if c.closed_at is None), *(c.contract.name for c in routing)]
    return sorted({*names, *(TOOL_PREFIX + tool for tool in failing_tools(canaries))})


def failing_tools(canaries: Sequence[Canary]) -> set[str]:
    alerts = (key for canary in canaries if not canary.shadow for key in canary.alerts)
    return {slice_.partition("=")[2] for signal, slice_ in alerts if signal == TOOL_FAILURES and slice_}


def evaluate(
    key: str,
    user: str | None,
    canaries: Sequence[Canary],
    may_start: Callable[[Canary], bool],
    environment: str | None = None,
) -> Flag:
    """A key is a canary's name; or a contract's, for its newest canary; or `tool.NAME`. `canaries` are oldest first."""
    routing = _routing(canaries)
    matching = [c for c in routing if c.name == key] or _of_contract(key, routing, environment)
    if not matching and key.startswith(TOOL_PREFIX):
        fit = key.removeprefix(TOOL_PREFIX) not in failing_tools(canaries)
        return Flag(key, fit, "fit" if fit else "failing")
    if not matching:
        raise NotFoundError(f"no canary, and no contract with a canary, is named {key!r}")
    canary = matching[-1]
    decision = "hold" if canary.shadow else canary.decision
    reason, gets_canary = "STATIC", decision == "promote"
    if decision == "hold" and canary.closed_at is None and (canary.shadow or may_start(canary)):
        if not user:
            raise NoTargetingKeyError
        reason, gets_canary = "SPLIT", _place(canary, user) < canary.weight
    release = canary.declaration.release if gets_canary else last_known_good(canary, canaries)
    return Flag(
        key,
        release,
        "canary" if gets_canary else "baseline",
        reason,
        {"canary": canary.name, "decision": canary.decision},
    )


def _routing(canaries: Sequence[Canary]) -> list[Canary]:
    """A monitor has no say in which release a user gets."""
    return [canary for canary in canaries if not canary.is_monitor]


def _of_contract(name: str, canaries: Sequence[Canary], environment: str | None) -> list[Canary]:
    """A canary in staging must not choose the release for production's users."""
    related = [c for c in canaries if c.contract.name == name]
    if environment is not None:
        return [c for c in related if c.declaration.environment in (None, environment)]
    if len({c.declaration.environment for c in related} - {None}) > 1:
        raise NoEnvironmentError
    return related


def last_known_good(canary: Canary, canaries: Sequence[Canary]) -> str | None:
    """Its baseline, unless that was itself aborted; else the latest release that was promoted or served as one."""
    related = [c for c in _routing(canaries) if c.contract.name == canary.contract.name]
    bad = {release for release, c in {c.declaration.release: c for c in related}.items() if c.action == "abort"}
    candidates = [canary.declaration.baseline]
    here = canary.declaration.environment
    for other in (c for c in reversed(related) if here is None or c.declaration.environment in (None, here)):
        candidates += [other.declaration.release if other.decision == "promote" else None, other.declaration.baseline]
    return next(
        (release for release in candidates if release and release not in {*bad, canary.declaration.release}), None
    )


def _place(canary: Canary, user: str) -> float:
    """Fixed for a user, so that raising the weight only adds users."""
    digest = hashlib.sha256(f"{canary.name}\0{user}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) / 2**64
