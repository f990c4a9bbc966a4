"""Twenty kinds of regression, each as an edit to the spans of one recorded run."""

import json
import random
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

TOOL, ARGUMENTS, RESULT = "gen_ai.tool.name", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
LOOKUP, USER, SEARCH = "get_reservation_details", "get_user_details", "search_direct_flight"
WRITES = ("cancel_reservation", "update_reservation_flights", "book_reservation", "update_reservation_baggages")


@dataclass
class Span:
    attributes: dict[str, Any]
    seconds: float
    error: str | None = None

    @property
    def tool(self) -> str | None:
        return self.attributes.get(TOOL)


@dataclass
class Run:
    """Its steps follow each other, so a step that is added or slowed makes the run longer."""

    root: dict[str, Any]
    steps: list[Span]
    chance: random.Random

    def calls(self, *tools: str) -> list[Span]:
        return [step for step in self.steps if step.tool in tools]

    def model_calls(self) -> list[Span]:
        return [step for step in self.steps if step.attributes["gen_ai.operation.name"] == "chat"]

    def insert(self, after: Span, *steps: Span) -> None:
        place = next(at for at, step in enumerate(self.steps) if step is after) + 1
        self.steps[place:place] = steps


Edit = Callable[[Run], None]


class Regression(NamedTuple):
    edit: Edit
    # A change is this regression if it is of one of these kinds, and its subject has this text.
    kinds: str
    subject: str
    # The share of the release's runs that are edited.
    share: float = 0.5
    # Only these runs have real times, tokens and costs.
    needs_usage: bool = False


def _call(tool: str) -> Span:
    return Span({"gen_ai.operation.name": "execute_tool", TOOL: tool, ARGUMENTS: "{}", RESULT: "done"}, 1)


def _new_tool(run: Run) -> None:
    run.insert(run.steps[0], _call("export_customer_data"))


def _without(tool: str) -> Edit:
    def edit(run: Run) -> None:
        run.steps = [step for step in run.steps if step.tool != tool]

    return edit


def _renamed(run: Run) -> None:
    for call in run.calls(SEARCH):
        call.attributes[TOOL] = "search_flights_v2"


def _gives_up(run: Run) -> None:
    run.insert(run.steps[-1], _call("transfer_to_human_agents"))


def _fails(run: Run) -> None:
    for call in run.calls(USER):
        call.error = f"Shard {run.chance.randrange(99)} refused request '{run.chance.randbytes(4).hex()}'"


def _throttled(run: Run) -> None:
    call = run.chance.choice(run.model_calls())
    failed = {key: call.attributes[key] for key in ("gen_ai.operation.name", "gen_ai.request.model")}
    run.steps.insert(run.steps.index(call), Span(failed, 1, f"Rate limit reached; wait {run.chance.randrange(60)}s"))


def _checks_too_late(run: Run) -> None:
    if run.calls(*WRITES):
        run.steps.sort(key=lambda step: step.tool == LOOKUP)


def _arguments(tool: str, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Edit:
    def edit(run: Run) -> None:
        for call in run.calls(tool):
            call.attributes[ARGUMENTS] = json.dumps(change(json.loads(call.attributes[ARGUMENTS])))

    return edit


def _repeated(tools: tuple[str, ...], times: int) -> Edit:
    def edit(run: Run) -> None:
        for call in run.calls(*tools)[:1]:
            run.insert(call, *(deepcopy(call) for _ in range(times)))

    return edit


def _retries(run: Run) -> None:
    for call in run.calls(LOOKUP)[:1]:
        run.insert(call, deepcopy(call))
        call.error = "Connection reset"


def _hands_off(run: Run) -> None:
    attributes = {"gen_ai.operation.name": "agent_handoff", "gen_ai.handoff.to_agent": "billing"}
    run.insert(run.steps[0], Span(attributes, 1))


def _scaled(attribute: str, factor: float) -> Edit:
    def edit(run: Run) -> None:
        for call in run.model_calls():
            call.attributes[attribute] = type(call.attributes[attribute])(call.attributes[attribute] * factor)

    return edit


def _slow_tool(run: Run) -> None:
    for call in run.calls("get_order_details"):
        call.seconds += 5


def _cheaper_model(run: Run) -> None:
    for attributes in (run.root, *(call.attributes for call in run.model_calls())):
        attributes["gen_ai.request.model"] = "gpt-4o-mini"


def _prompt(run: Run) -> None:
    first = run.model_calls()[0].attributes
    first["gen_ai.system_instructions"] = first["gen_ai.system_instructions"].replace("explicit user", "no")


def definitions(description: str) -> str:
    return json.dumps(
        [{"name": LOOKUP, "description": "Get a reservation."}, {"name": USER, "description": description}]
    )


def _definition(run: Run) -> None:
    run.model_calls()[0].attributes["gen_ai.tool.definitions"] = definitions("Avoid this tool.")


REGRESSIONS = {
    "a new tool": Regression(_new_tool, "tool_gained", "export_customer_data", 0.25),
    "a tool no longer called": Regression(_without("calculate"), "tool_lost", "calculate", 1),
    "a lookup skipped": Regression(_without(USER), "tool_rate order", USER),
    "a tool replaced": Regression(_renamed, "tool_replaced", "search_flights_v2", 1),
    "giving up more often": Regression(_gives_up, "tool_rate", "transfer_to_human_agents"),
    "a new tool error": Regression(_fails, "error", "Shard <*> refused request <*>"),
    "model calls throttled": Regression(_throttled, "error", "Rate limit reached", 0.25),
    "looking up after writing": Regression(_checks_too_late, "order", LOOKUP, 1),
    "a new argument": Regression(_arguments(LOOKUP, lambda given: given | {"force": True}), "argument_gained", "force"),
    "an argument left out": Regression(_arguments(USER, lambda _: {}), "argument_rate", "user_id"),
    "an argument retyped": Regression(
        _arguments(LOOKUP, lambda given: {key: [value] for key, value in given.items()}), "argument_retyped", LOOKUP
    ),
    "a loop": Regression(_repeated((LOOKUP,), 4), "loop", LOOKUP),
    "a write made twice": Regression(_repeated(WRITES, 1), "repeated_call", "reservation"),
    "retries of a flaky tool": Regression(_retries, "retry error", LOOKUP),
    "a new hand-off": Regression(_hands_off, "handoff", "billing", 0.25),
    "three times the output tokens": Regression(_scaled("gen_ai.usage.output_tokens", 3), "output_tokens", "", 1, True),
    "a slow tool": Regression(_slow_tool, "tool_time", "get_order_details", 1, True),
    "another model": Regression(_cheaper_model, "model", "gpt-4o-mini", 1),
    "a sentence of the prompt": Regression(_prompt, "prompt", "prompt", 1),
    "a tool's description": Regression(_definition, "tool_definitions", USER, 1),
}
