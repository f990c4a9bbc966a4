"""The attributes, events and resources of a set of spans, as one column for each name that is asked for."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.trajectory.entries import Entries

# These events describe their span, so their attributes are read as the span's own.
_DESCRIBING = ["exception", "gen_ai.client.inference.operation.details"]


class Columns:
    def __init__(self, spans: pa.Table) -> None:
        self.spans = spans
        every = np.arange(spans.num_rows)
        lists = spans["events"].combine_chunks()
        events, row_of = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
        describing = pc.is_in(events.field("name"), pa.array(_DESCRIBING)).to_numpy(zero_copy_only=False)
        described = (events.field("attributes").filter(describing), row_of[describing])
        self.attributes = Entries(spans.num_rows, [described, (spans["attributes"], every)])
        self.resource = Entries(spans.num_rows, [(spans["resource"], every)])

    def get(self, name: str, rows: np.ndarray) -> pa.Array | None:
        """`key` is an attribute and `span:column` a column of the spans. None if no row has it."""
        form, _, key = name.partition(":")
        if form == "span":
            column = self.spans[key].take(rows)
            return column if column.null_count < len(column) else None
        return self.attributes.get(name, rows)
