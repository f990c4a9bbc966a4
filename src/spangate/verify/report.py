"""What one round found for one check."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, get_args

from spangate.store.outcomes import Effect

ERROR = "error"
_EXAMPLES, _EXPLANATIONS = 3, 20


@dataclass
class Tally:
    source: str
    stored: int = 0
    effects: Counter[str] = field(default_factory=Counter)
    _skipped: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def skip(self, run_id: str, reason: str, explanation: str) -> None:
        # A database's message can quote the key, and so differ for every run.
        if reason == ERROR and (reason, explanation) not in self._skipped and len(self._skipped) >= _EXPLANATIONS:
            explanation = "other errors"
        self._skipped.setdefault((reason, explanation), []).append(run_id)

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "effects": {effect: self.effects[effect] for effect in get_args(Effect)},
            "stored": self.stored,
            "errors": sum(len(runs) for (reason, _), runs in self._skipped.items() if reason == ERROR),
            "no_outcome": [
                {"reason": reason, "count": len(runs), "explanation": explanation, "example_runs": runs[:_EXAMPLES]}
                for (reason, explanation), runs in sorted(self._skipped.items())
            ],
        }
