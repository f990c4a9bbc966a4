"""`judge calibrate` on a store: keep a file's labels, and compare all of a judge's labels with its verdicts."""

from collections.abc import Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.core.messages import suggest
from spangate.errors import SpangateError
from spangate.judge import calibration, evidence, prompt, records
from spangate.judge.label_files import Label
from spangate.judge.review import NO_CONTRACT, Review
from spangate.store.store import Store


def calibrate(store: Store, contract: Contract | None, wanted: str | None, labels: Sequence[Label]) -> dict[str, Any]:
    """Without a contract there is no bar, and the judge's rubric and model are those that it last ran with."""
    hashes = prompt.judge_hashes(contract) if contract else _last_used(store)
    if not hashes:
        raise SpangateError(f"{store.location} holds no verdicts; run `spangate judge run`, or give --verdicts FILE")
    name = one_of(list(hashes), wanted)
    given = [(name, label) for label in labels]
    missing = (
        Review(store).label(contract or NO_CONTRACT, given, from_queue=False, judge_hashes=hashes) if given else []
    )
    if labels and len(missing) == len({label.run_id for label in labels}):
        raise SpangateError(f"no labelled run, such as {missing[0]!r:.80}, is in {store.location}; ingest their traces")
    verdicts = records.Verdicts(store, hashes[name])
    compared, set_aside = evidence.compare(store, name, verdicts)
    return calibration.report(compared, contract, name) | {
        "judge_hash": hashes[name],
        "served_model": verdicts.served_model,
        "set_aside": set_aside,
        "missing_runs": missing,
    }


def one_of(names: list[str], wanted: str | None) -> str:
    if wanted is None and len(names) > 1:
        raise SpangateError(f"there are several judges; name one with --judge: {', '.join(names)}")
    if wanted is not None and wanted not in names:
        raise SpangateError(f"there is no judge {wanted!r}; {suggest(wanted, names)}")
    return wanted or names[0]


def _last_used(store: Store) -> dict[str, str]:
    table, columns = store["verdicts"], ["judge", "judge_hash", "judged_at"]
    pieces = [table.schema.empty_table().select(columns), *(table.read(n, columns) for n in table.snapshot().files)]
    latest = pl.DataFrame(pa.concat_tables(pieces)).sort("judged_at").unique("judge", keep="last").sort("judge")
    return dict(latest.select("judge", "judge_hash").iter_rows())
