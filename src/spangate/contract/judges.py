"""The `judges:` section. It names a question and a model, and never an address: a contract may come from anyone."""

from typing import Annotated

from pydantic import Field, StringConstraints

from spangate.contract.values import Count, Fraction, Name, Section

# Below a half, a coin would do.
Accuracy = Annotated[Fraction, Field(ge=0.5, lt=1)]


class Bar(Section):
    """What a judge must show on labelled runs before a gate believes it."""

    min_true_positive_rate: Accuracy = 0.8
    min_true_negative_rate: Accuracy = 0.8
    # Of runs labelled as passing, and of runs labelled as failing.
    min_labels: Annotated[Count, Field(ge=1)] = 20


class Judge(Section):
    version: Name | None = None
    rubric: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]
    model: Name
    # The share of runs, chosen by a hash, that a gate reads.
    sample: Annotated[Fraction, Field(gt=0)] = 1.0
    calibration: Bar = Bar()
