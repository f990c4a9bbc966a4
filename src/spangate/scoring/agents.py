"""Which agent a run is shown under. Reports and pages group by it first, since agents number their releases alike."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from spangate.scoring.sample import NO_VALUE, Sample

COLUMNS = ["agent", "origin", "has_top_span"]


def of_runs(sample: Sample) -> pa.DictionaryArray:
    """Each run's agent, with the names in order.

    A run that is under way or has crashed lacks its top span, and may bear its service's name or a sub-agent's.
    If the service has only one agent, the run is that agent's: leaving it out would flatter the figures.
    """
    alike = sample.groups(**{name: name for name in COLUMNS})
    kinds = [
        (agent or NO_VALUE, origin and origin.partition("/")[0], whole)
        for agent, origin, whole in alike.values.select(COLUMNS).rows()
    ]
    of_service = defaultdict(set)
    for agent, service, whole in kinds:
        if whole and service:
            of_service[service].add(agent)
    owners = [
        min(of_service[service]) if not whole and len(of_service[service]) == 1 else agent
        for agent, service, whole in kinds
    ]
    numbers = {name: number for number, name in enumerate(sorted(set(owners)))}
    codes = np.array([numbers[owner] for owner in owners], np.int32)
    return pa.DictionaryArray.from_arrays(codes.take(alike.places), pa.array(list(numbers), pa.string()))


def split(sample: Sample) -> Iterator[tuple[str, Sample]]:
    """Each agent with its runs, in order of name."""
    found = of_runs(sample)
    codes = found.indices.to_numpy()
    for number, name in enumerate(found.dictionary.to_pylist()):
        yield name, sample.keep(codes == number)
