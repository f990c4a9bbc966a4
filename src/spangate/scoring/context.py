"""What a rule may need from beyond the runs in hand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spangate.errors import SpangateError, UnavailableError
from spangate.store import parts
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
        return Context(partial(parts.find, store, "conversation_id"))
    return Context(partial(parts.find, store, "conversation_id"), pseudonym)
