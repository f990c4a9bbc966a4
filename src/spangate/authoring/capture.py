"""Stored runs in the notation of rule tests. Rows are those of `runs`, `steps` and `findings`, as dictionaries."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from spangate.authoring.notation import RUN_COLUMNS, Case, Turn
from spangate.core import yamltext
from spangate.trajectory.tree import STEP_ROLES

Row = Mapping[str, Any]

_READING_ORDER = ("name", "earlier", "run", "user", "steps", "answer", "later", "outcomes")


def case_of(
    name: str, run: Row, steps: Sequence[Row], findings: Iterable[Row] = (), earlier: Sequence[Turn] = ()
) -> Case:
    """A case that expects the run's findings, and no others."""
    expect = {row["rule_id"]: _given(verdict=row["verdict"], step=row["step"]) for row in findings}
    return Case.model_validate({"name": name, **_turn(run, steps), **_given(expect=expect, earlier=list(earlier))})


def turn_of(run: Row, steps: Sequence[Row]) -> Turn:
    return Turn.model_validate(_turn(run, steps))


def to_yaml(case: Case) -> str:
    """An item of a test file's `cases`."""
    return "".join(f"  {line}\n" for line in item_lines(written(case)))


def written(case: Case) -> dict[str, Any]:
    data = case.model_dump(mode="json", exclude_unset=True)
    return {key: data[key] for key in _READING_ORDER if key in data} | data


def item_lines(item: Mapping[str, Any]) -> list[str]:
    """An item of a block list, with a line for each key and for each item of a list under one."""
    lines = []
    for key, value in item.items():
        if isinstance(value, list) and value:
            lines += [f"  {key}:", *(f"    - {yamltext.flow(each)}" for each in value)]
        else:
            lines.append(f"  {key}: {yamltext.flow(value)}")
    return [f"-{lines[0][1:]}", *lines[1:]]


def _turn(run: Row, steps: Sequence[Row]) -> dict[str, Any]:
    # The notation has no step for a retrieval, a memory or a guardrail that failed.
    steps = sorted((step for step in steps if step["kind"] in STEP_ROLES), key=lambda step: step["step"])
    columns = {column: run.get(column) for column in RUN_COLUMNS}
    columns |= {f"{group}.{key}": value for group in ("labels", "keys") for key, value in dict(run[group]).items()}
    tools = {tool["name"]: tool["parameters"] for tool in json.loads(run["tool_definitions"] or "[]")}
    totals = {
        "gen_ai.usage.input_tokens": run["input_tokens"],
        "gen_ai.usage.output_tokens": run["output_tokens"],
        "eval.cost.usd": run["cost_usd"],
    }
    origin = min(filter(None, [run["start_time"], *(step["start_time"] for step in steps)]), default=None)
    asked = [any(step["kind"] == "model" for step in steps[:index]) for index in range(len(steps))]
    return _given(
        run=_given(**columns),
        attributes=_given(**totals),
        tools=tools,
        user=steps[0]["user_input"] if steps and steps[0]["kind"] != "model" else None,
        answer=run["final_answer"],
        steps=[_step(step, origin, has_model) for step, has_model in zip(steps, asked, strict=True)],
        start=origin,
        duration=run["duration_s"],
        partial=run["evidence"] == "partial" or None,
    )


def _step(step: Row, origin: datetime | None, follows_model: bool) -> dict[str, Any]:
    kind, start, end = step["kind"], step["start_time"], step["end_time"]
    written: dict[str, Any] = {kind: step["name"] or "*"}
    if kind == "model":
        tokens = [step["input_tokens"], step["output_tokens"]]
        written |= _given(user=step["user_input"], says=step["result"], tokens=None if None in tokens else tokens)
    elif kind == "approval":
        written |= {"args": _value(step["arguments"]), "decision": step["decision"] or "pending"}
        written |= _given(by=step["approver"])
    else:
        written |= {"args": _value(step["arguments"])} | _given(idempotency_key=step["idempotency_key"])
        written |= {"result": _value(step["result"])} if step["status"] == "ok" else {}
        written |= _given(decision=step["decision"], by=step["approver"]) if kind == "tool" else {}
    if kind != "approval" and step["status"] != "ok":
        # Without a model step to ask for it, the nearest that the notation has is another call that never ran.
        status = "blocked" if step["status"] == "requested" and not follows_model else step["status"]
        written |= _given(status=status, error=step["error_type"], message=step["error_message"])
    return written | _given(
        cost_usd=step["cost_usd"],
        at=(start - origin).total_seconds() if start and origin else None,
        takes=max((end - start).total_seconds(), 0) if start and end else None,
    )


def _value(text: str | None) -> Any:
    """An object or a list where writing it back gives the same JSON. Otherwise the text, which is sent as it is."""
    try:
        value = json.loads(text or "", parse_float=_exact, parse_constant=_exact)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, dict | list) else text


def _exact(number: str) -> float:
    if json.dumps(float(number), allow_nan=False) != number:
        raise ValueError(f"{number} would not be written back as it is")
    return float(number)


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, {}, [])}
