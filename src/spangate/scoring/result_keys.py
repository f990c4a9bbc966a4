"""What a stored result depends on. Its file's key covers the code and the contract, and its stamp covers the data.

Whatever can change a result must be in one of the two, or a stale result could pass a release.
"""

import hashlib
import json
import re
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

from spangate.contract.across_runs import may_compare_runs
from spangate.contract.model import Contract
from spangate.scoring import facts
from spangate.scoring.context import Context
from spangate.scoring.evaluator import EVALUATOR_VERSION
from spangate.store import result_cache

# The group of columns that every evaluation gives.
RULES = "rules"
# What `Evaluator.select` decides of a run, and rules can read.
SELECTED_COLUMNS = ["release", "evidence", "evidence_gap", "surely_applies"]
CONVERSATION_COLUMNS = [*result_cache.VERSION_COLUMNS, "conversation_id"]

# Listed by what `Evaluator.check` does not read, so that a new key of the contract counts until it is named here.
_UNREAD = {
    **dict.fromkeys(("name", "version", "description", "applies_to", "metrics", "judges", "accept"), True),
    **dict.fromkeys(("gates", "canary", "monitor"), True),
    "outcome": {"require", "by_family", "checks"},
}
# The source counts beside EVALUATOR_VERSION, which is raised by hand.
_SOURCES = (
    "contract/**/*",
    "core/*",
    "scoring/*",
    "store/*.sql",
    "store/result*",
    "store/schemas.py",
    "trajectory/json.sql",
)
_VOLATILE = re.compile(
    r"(?<![a-z0-9_])(?:(?:now|today|ago|age|random|uuid\w*|gen_random_uuid|\w+_timestamp|get_current_time)\s*\("
    r"|current_(?:local)?(?:date|time)|localtime|tablesample|using\s+sample)"
)


def of_rules(contract: Contract, context: Context) -> str:
    read = contract.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=_UNREAD)  # type: ignore[arg-type]
    claim, dropped = read.pop("outcome", {}), facts.dropped_columns(contract)
    return _digest([_code(), read, claim, dropped, context.pseudonym("a probe of the key")])


def of_outcomes() -> str:
    return _digest([_code(), "outcomes"])


def of_group(contract: Contract, group: str) -> str:
    """A name for a group of facts that changes with what it reads beyond the rules."""
    if group.startswith("metric "):
        definition = contract.metrics[group.removeprefix("metric ")].model_dump(include={"run", "steps", "sql"})
        return f"{group} {_digest(definition)}"
    if group in ("coverage", "fields"):
        return f"{group} {_digest([repr(each) for found in contract.mentioned.values() for each in found])}"
    return group


def is_repeatable(contract: Contract) -> bool:
    """False if a rule or a metric may read the time, a random number or another run. Nothing is then stored."""
    queries = [each.sql for each in contract.metrics.values() if each.sql]
    if any(map(may_compare_runs, queries)) or any(rule.compares_runs() for rule in contract.rules):
        return False
    texts = contract.model_dump_json(include={"rules", "metrics", "failed_when"}, exclude_defaults=True)
    texts += contract.outcome.eligible or ""
    return not _VOLATILE.search(re.sub(r"\\[nrt]", " ", texts).lower())


def stamps(selected: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    """From each run's hash of its SELECTED_COLUMNS, its version and, if a rule looks back, its conversation's."""
    return result_cache.hashes(pl.DataFrame([selected, *inputs], orient="col"))


def of_conversations(members: pa.Table) -> np.ndarray:
    """For each run, a hash of all the given runs and gaps of its conversation. They have CONVERSATION_COLUMNS."""
    known = pl.DataFrame(members.select(["conversation_id"])).with_columns(version=result_cache.versions(members))
    whole = pl.when(pl.col("conversation_id").is_not_null()).then(pl.col("version").sum().over("conversation_id"))
    return known.select(whole.otherwise("version")).to_series().to_numpy()


@cache
def _code() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(path for pattern in _SOURCES for path in package.glob(pattern)):
        if path.suffix in (".py", ".sql"):
            digest.update(path.read_bytes())
    return f"{EVALUATOR_VERSION} {digest.hexdigest()} {duckdb.__version__} {pl.__version__}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]
