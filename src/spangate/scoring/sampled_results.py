"""What a run whose content was sampled away still knows about itself.

Its `remembered` column maps a digest of each rule that it kept to whether the rule applied, and a digest of each
scorecard fact to its value. A digest covers all that the answer depended on, and whatever has none is unknown.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.core import duck
from spangate.scoring.eligibility import RULED_OUT

_ONLY_LABELS = {"id", "severity", "description", "given_category"}
# Raising this makes every saved result unknown for good, since the content to check it again is gone.
_VERSION = 1


class SampledResults:
    def __init__(self, contract: Contract, rules: Sequence[Rule]) -> None:
        self._contract, self._rules = contract, rules
        self._common = [_VERSION, contract.to_json().get("failed_when")]

    def entries(self, given: pa.Table, checked: pa.Table) -> pa.Table:
        """`run_id, key, value` to remember for runs without a finding. `checked` is `given` after the rules ran."""
        values = duck.Parameters()
        pairs = [(self._of_rule(rule), f"{values.bind(rule.id)} NOT IN skipped") for rule in self._rules]
        pairs += [(self._of_fact(name), duck.identifier(name)) for name in _facts(given, checked)]
        listed = ", ".join(f"{{key: '{key}', value: ({value})::DOUBLE}}" for key, value in pairs)
        db = duck.scratch()
        db.register("checked", checked)
        return duck.fetch(db, f"SELECT run_id, unnest([{listed}], recursive := true) FROM checked", values)

    def recall_verdicts(self, db: duck.Connection, related: pa.Table) -> None:
        """`db` is the evaluator's, after the rules have run. What they made of missing content is replaced."""
        if related["sampled_at"].null_count < related.num_rows and self._rules:
            db.register("rule_digests", pa.Table.from_pylist(self.digests()))
            db.execute(duck.load(__package__, "sampled_results.sql"))
            for table in ("offences", "skips"):
                db.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS FROM recalled_{table}")

    def digests(self) -> list[dict[str, object]]:
        return [{"rule_id": r.id, "digest": self._of_rule(r), "has_when": bool(r.when)} for r in self._rules]

    def recall_facts(self, given: pa.Table, checked: pa.Table) -> pa.Table:
        if checked["remembered"].null_count == checked.num_rows:
            return checked.drop_columns("remembered")
        db = duck.scratch()
        db.register("checked", checked)
        for name in _facts(given, checked):
            if name == "tool_errors" and not self._contract.failed_when:
                continue
            value = f"if(remembered IS NULL, {duck.identifier(name)}, remembered['{self._of_fact(name)}'])"
            if name == RULED_OUT:
                value = f"if(remembered IS NULL, {name}, remembered['{self._of_fact(name)}']::BOOLEAN)"
            if name == "claimed":
                # The final answer is kept, and may settle it under any contract.
                value = f"coalesce(claimed, remembered['{self._of_fact(name)}']::BOOLEAN)"
            recalled = duck.fetch(db, f"SELECT {value} FROM checked")[0].cast(checked[name].type)
            checked = checked.set_column(checked.schema.get_field_index(name), name, recalled)
        return checked.drop_columns("remembered")

    def _of_rule(self, rule: Rule) -> str:
        return self._digest(rule.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=_ONLY_LABELS))

    def _of_fact(self, name: str) -> str:
        contract = self._contract
        if name == "tool_errors":
            return self._digest(name)
        if name == "claimed":
            return self._digest([name, contract.to_json().get("outcome", {}).get("claim")])
        if name == RULED_OUT:
            return self._digest([name, contract.outcome.eligible, contract.mutating_tools])
        if name.startswith("metric "):
            return self._digest(
                contract.metrics[name.removeprefix("metric ")].model_dump(include={"run", "steps", "sql"})
            )
        consulted = sorted(self._of_rule(rule) for rule in contract.rules if rule.safe_retry or rule.valid_arguments)
        return self._digest([name, contract.tools.model_dump(), contract.mutating_tools, consulted])

    def _digest(self, definition: Any) -> str:
        return hashlib.sha256(json.dumps([*self._common, definition], sort_keys=True).encode()).hexdigest()[:16]


def _facts(given: pa.Table, checked: pa.Table) -> list[str]:
    """The numbers that checking worked out. The lists of tools need no more than a run's outline."""
    added = (field for field in checked.schema if field.name not in given.column_names)
    return ["tool_errors", *(field.name for field in added if not pa.types.is_nested(field.type))]
