"""Which releases a run counts for: its own `release`, and each that one of its traces names in `releases`."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# SQL for the list of a run's releases. It may hold repeats and a NULL.
OF_RUN = "list_append(map_values(releases), release)"
# SQL for whether a run's traces all name the same release.
IS_UNMIXED = "cardinality(releases) = 0"
_PAIRS = pa.list_(pa.struct([pa.field("key", pa.string(), nullable=False), ("value", pa.string())]))


def counts_for(release: str) -> str:
    """SQL for whether a run counts for `release`, which is SQL too."""
    return f"(release = {release} OR {release} IN map_values(releases))"


def first_among(wanted: str) -> str:
    """SQL for the release in the SQL list `wanted` that a run counts for, its own first. NULL if there is none."""
    among_several = f"list_min(list_intersect(map_values(releases), {wanted}))"
    return f"CASE WHEN release IN {wanted} THEN release ELSE {among_several} END"


def named_in(runs: pa.Table) -> set[str | None]:
    """Every release that some run counts for, and None if one has no release."""
    mixed = (name for chunk in runs["releases"].chunks for name in pc.unique(chunk.items).to_pylist())
    return {*pc.unique(runs["release"]).to_pylist(), *mixed}


def is_mixed(runs: pa.Table) -> pa.ChunkedArray:
    """For each run, whether its traces name several releases."""
    return pc.greater(pc.list_value_length(runs["releases"].cast(_PAIRS)).fill_null(0), 0)


def any_mixed(runs: pa.Table) -> bool:
    return bool(pc.any(is_mixed(runs)).as_py())


def of_trace(run: Mapping[str, Any], trace_id: str | None) -> str | None:
    """The release that answers for what one of a run's traces did."""
    release: str | None = run["releases"].get(trace_id) if run["releases"] else run["release"]
    return release
