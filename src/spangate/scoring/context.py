"""What a rule may need from beyond the runs in hand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from spangate.errors import SpangateError, UnavailableError
from spangate.store import parts
from spangate.store.schemas import RUNS
from spangate.store.store import Store


@dataclass(frozen=True)
class Context:
    # Gives the runs, with their steps, of some conversation ids. Without it, only the runs in hand are known.
    conversations: Callable[[pa.ChunkedArray], tuple[pa.Table, pa.Table]] | None = None
    pseudonym: Callable[[str], str | None] = lambda _: None


NO_CONTEXT = Context()


def of_store(store: Store) -> Context:
    try:
        pseudonym = store.redactor.pseudonym
    except UnavailableError:
        raise
    except (SpangateError, OSError):
        # Scoring needs no key. With it, a value that was redacted in one place is also found where it was not.
        return Context(partial(conversations, store))
    return Context(partial(conversations, store), pseudonym)


def conversations(store: Store, ids: pa.ChunkedArray) -> tuple[pa.Table, pa.Table]:
    runs, steps = parts.find(store, "conversation_id", ids)
    return with_gaps(runs, store.lookup("gaps", "conversation_id").rows(ids)), steps


def with_gaps(runs: pa.Table, gaps: pa.Table) -> pa.Table:
    """A run that was removed from a conversation stands there as one whose content is gone."""
    known = {
        "run_id": pc.binary_join_element_wise("removed from", gaps["conversation_id"], " "),
        "conversation_id": gaps["conversation_id"],
        **dict.fromkeys(("start_time", "sampled_at"), gaps["start_time"]),
    }
    removed = pa.table([known.get(field.name, pa.nulls(gaps.num_rows, field.type)) for field in RUNS], schema=RUNS)
    return pa.concat_tables([runs, removed])
