"""Tool calls that exist only as text: the ReAct format, and the sentences in which CrewAI reports a failure.

Older versions of CrewAI have the model write "Action:" and "Action Input:", and append "Observation:" to that message.
"""

import polars as pl

from spangate.trajectory import frames
from spangate.trajectory.calls import Calls
from spangate.trajectory.dialects import crewai

_KEYWORD = "Action Input"
_STEP = (
    r"(?s)(?:^|\n)[ *]*Action\s*:[ *]*(?<tool>[^\n]+?)[ *]*\n[\s*]*Action Input\s*:[\s*]*(?:```(?:json)?\s*)?"
    r"(?<arguments>.*?)[\s`]*(?:\nObservation:\s*(?<observation>.*))?$"
)
_KIND, _TEXT = pl.col("kind"), pl.col("text")
_IS_STEP = (_KIND == "text") & (pl.col("role") == "assistant") & _TEXT.str.contains(_KEYWORD, literal=True)


def read(calls: Calls, inputs: pl.DataFrame, outputs: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The parts of the turns' inputs and outputs, with the calls, responses and failures that their text holds."""
    if outputs["text"].str.contains(_KEYWORD, literal=True).any():
        inputs, outputs = _with_steps(calls, inputs, outputs)
    is_response = frames.is_any(inputs["kind"], "response")
    failed = frames.only(inputs["text"], is_response).str.contains(crewai.FAILED_REPLY)
    return frames.put(inputs, failed=failed.zip_with(failed, inputs["failed"])), outputs


def _with_steps(calls: Calls, inputs: pl.DataFrame, outputs: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    # Where tools have spans, those say what ran: a framework corrects the names that the model misspells.
    traced = calls.actions.filter(role="tool")["run"].implode()
    asking = outputs.filter(_IS_STEP, ~pl.col("run").is_in(traced), ~_TEXT.str.contains("Final Answer:", literal=True))
    if asking.is_empty():
        return inputs, outputs
    # An answer may quote the format. It is a request only where the prompt asks for that format.
    prompts = inputs.filter(pl.col("role") != "assistant", _TEXT.str.contains(f"{_KEYWORD}:", literal=True))
    asking = asking.join(prompts, on="turn", how="semi", maintain_order="left")
    history = inputs.filter(_IS_STEP).join(asking, on="run", how="semi", maintain_order="left")
    responses, requests = _parts(history, "response", "observation"), _parts(asking, "call", "arguments")
    return _in_order(inputs, responses), _in_order(outputs, requests)


def _parts(steps: pl.DataFrame, kind: str, text: str) -> pl.DataFrame:
    step = _TEXT.str.extract_groups(_STEP).struct
    # Every few calls, CrewAI repeats its instructions after the observation.
    found = step.field(text).str.replace(r"(?s)\s*\nYou ONLY have access to the following tools.*", "")
    return steps.with_columns(kind=pl.lit(kind), name=step.field("tool"), text=found).drop_nulls("text")


def _in_order(parts: pl.DataFrame, more: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([parts, more]).sort("turn", maintain_order=True)
