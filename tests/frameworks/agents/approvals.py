"""Agents that pause for a person, under each framework's own mechanism and with no attribute of spangate's.

    python approvals.py TRACER [SCENARIO ...]

TRACER is pydantic-ai, or one of LangGraph's: openinference, openllmetry, langsmith or mlflow. A scenario is
MECHANISM/ANSWER,... and is also the conversation's id. The model asks to refund one order for each answer.
"""

import sys
from dataclasses import dataclass

import shop

# What the person makes of the amount when they edit a call, and the reason that they give for a refusal.
EDITED, REASON = 20, "Not before Monday."


@dataclass
class Scenario:
    name: str

    def __post_init__(self):
        self.mechanism, answers = self.name.split("/")
        self.answers = {f"A-{n}": answer for n, answer in enumerate(answers.split(","), 1)}
        self.calls = {f"call_{order}": {"order_id": order, "amount": 50} for order in self.answers}

    def is_gated(self, arguments):
        """The answer `unasked` stands for a call that the application forgot to gate."""
        return self.answers[arguments["order_id"]] != "unasked"


def with_pydantic_ai(scenario):
    from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, RunContext, Tool, ToolApproved, ToolDenied
    from pydantic_ai.capabilities import HandleDeferredToolCalls
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.models.instrumented import InstrumentationSettings

    def issue_refund(context: RunContext, order_id: str, amount: int):
        if scenario.is_gated({"order_id": order_id}) and not context.tool_call_approved:
            raise ApprovalRequired
        return shop.issue_refund(order_id, amount)

    def scripted(messages, info):
        asks = [ToolCallPart("issue_refund", arguments, id_) for id_, arguments in scenario.calls.items()]
        return ModelResponse(asks if len(messages) == 1 else [TextPart("Done.")])

    def decide(context, requests):
        def answer(arguments):
            edit = ToolApproved(override_args=arguments | {"amount": EDITED})
            choices = {"approve": True, "edit": edit, "reject": False, "explain": ToolDenied(REASON)}
            return choices[scenario.answers[arguments["order_id"]]]

        return requests.build_results(approvals={c.tool_call_id: answer(c.args_as_dict()) for c in requests.approvals})

    Agent.instrument_all(InstrumentationSettings(include_content=scenario.mechanism != "hidden"))
    agent = Agent(
        FunctionModel(scripted, model_name="scripted"),
        name="support",
        tools=[Tool(issue_refund, requires_approval=scenario.mechanism != "raised")],
        output_type=[str, DeferredToolRequests],
        capabilities=[HandleDeferredToolCalls(decide)] if scenario.mechanism == "inline" else [],
    )
    paused = agent.run_sync(shop.REQUEST, conversation_id=scenario.name)
    if isinstance(paused.output, DeferredToolRequests):
        agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=decide(None, paused.output))


def with_langgraph(scenario):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition
    from langgraph.types import Command, interrupt

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def issue_refund(order_id: str, amount: int):
        """Issue a refund."""
        arguments = {"order_id": order_id, "amount": amount}
        if scenario.mechanism == "tool" and scenario.is_gated(arguments):
            answer = interrupt({"question": "May I?", "args": arguments})
            if answer is False:
                return "Cancelled."
        return shop.issue_refund(order_id, amount)

    def review(state):
        (call,) = state["messages"][-1].tool_calls
        if interrupt({"question": "May I?", "args": call["args"]}) or scenario.mechanism == "careless":
            return Command(goto="tools")
        return Command(goto="model", update={"messages": [ToolMessage("Cancelled.", tool_call_id=call["id"])]})

    def answer(arguments):
        word = scenario.answers[arguments["order_id"]]
        if scenario.mechanism not in ("batched", "per_call"):
            return {"approve": True, "reject": False}.get(word, word)
        edit = {"type": "edit", "edited_action": {"name": "issue_refund", "args": arguments | {"amount": EDITED}}}
        spoken = {"explain": {"type": "reject", "message": REASON}, "respond": {"type": "respond", "message": REASON}}
        return (spoken | {"edit": edit}).get(word, {"type": word})

    asks = [{"name": "issue_refund", "args": arguments, "id": id_} for id_, arguments in scenario.calls.items()]
    model = Scripted(messages=iter([AIMessage("", tool_calls=asks), AIMessage("Done.")]))
    if scenario.mechanism in ("node", "careless"):
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node(review).add_node("tools", ToolNode([issue_refund]))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", tools_condition, {"tools": "review", "__end__": "__end__"})
        agent = graph.compile(InMemorySaver())
    else:
        gate = {
            "allowed_decisions": ["approve", "edit", "reject", "respond"],
            "when": lambda request: scenario.is_gated(request.tool_call["args"]),
        }
        middleware = []
        if scenario.mechanism in ("batched", "per_call"):
            middleware = [HumanInTheLoopMiddleware({"issue_refund": gate}, interrupt_mode=scenario.mechanism)]
        stops = ["tools"] if scenario.mechanism == "breakpoint" else None
        agent = create_agent(
            model, [issue_refund], middleware=middleware, checkpointer=InMemorySaver(), interrupt_before=stops
        )

    config = {"configurable": {"thread_id": scenario.name}}
    pauses = agent.invoke({"messages": [("user", shop.REQUEST)]}, config).get("__interrupt__")
    if not pauses:
        agent.invoke(None, config)
        return
    if scenario.mechanism == "batched":
        resume = {"decisions": [answer(action["args"]) for action in pauses[0].value["action_requests"]]}
    elif len(pauses) > 1:
        resume = {pause.id: answer(pause.value["args"]) for pause in pauses}
    else:
        resume = answer(pauses[0].value["args"])
    agent.invoke(Command(resume=resume), config)


def main(tracer, *scenarios):
    if tracer == "openinference":
        from openinference.instrumentation.langchain import LangChainInstrumentor

        LangChainInstrumentor().instrument()
    elif tracer == "openllmetry":
        from opentelemetry.instrumentation.langchain import LangchainInstrumentor

        LangchainInstrumentor().instrument()
    elif tracer == "mlflow":
        import mlflow

        mlflow.langchain.autolog()
    for name in scenarios:
        (with_pydantic_ai if tracer == "pydantic-ai" else with_langgraph)(Scenario(name))
    if tracer == "langsmith":
        from langchain_core.tracers.langchain import wait_for_all_tracers

        wait_for_all_tracers()


if __name__ == "__main__":
    main(*sys.argv[1:])
