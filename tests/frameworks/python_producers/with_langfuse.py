"""The refund agent under the Langfuse SDK, which exports the spans itself."""

from langfuse import Langfuse, observe, propagate_attributes
from refunds import REQUEST, TOOLS
from shared import DEFINITIONS, MODEL, OPTIONS, chat_loop, run_tool

client = Langfuse(mask=(lambda **_: "[REDACTED]") if "masked" in OPTIONS else None)
tools = [observe(as_type="span" if "untyped" in OPTIONS else "tool")(tool) for tool in TOOLS]


@observe(as_type="generation")
def by_hand(**request):
    from openai import OpenAI

    response = OpenAI().chat.completions.create(**request)
    client.update_current_generation(
        model=MODEL,
        usage_details={"input": 60, "cache_read_input_tokens": 40, "output": 20},
        cost_details={"input": 0.25, "output": 0.25},
    )
    return response


@observe(as_type="guardrail")
def is_polite(answer):
    return "yes"


@observe(as_type="agent")
def support(request):
    if "by-hand" in OPTIONS:
        answer = chat_loop(by_hand, tools)
    else:
        from langfuse.openai import OpenAI

        answer = (
            responses_loop(OpenAI()) if "responses" in OPTIONS else chat_loop(OpenAI().chat.completions.create, tools)
        )
    is_polite(answer)
    return answer


def responses_loop(openai):
    items = [{"role": "user", "content": REQUEST}]
    offered = [{"type": "function", **tool["function"]} for tool in DEFINITIONS]
    while True:
        response = openai.responses.create(model=MODEL, input=list(items), tools=offered)
        if response.output_text:
            return response.output_text
        for call in response.output:
            result = run_tool(tools, call.name, call.arguments)
            items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]


def langchain_agent():
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langfuse.langchain import CallbackHandler
    from langgraph.prebuilt import ToolNode, create_react_agent

    model, wrapped = ChatOpenAI(model=MODEL), [tool(each) for each in TOOLS]
    agent = create_react_agent(model, ToolNode(wrapped, handle_tool_errors=True), name="support")
    agent.invoke({"messages": [("user", REQUEST)]}, {"callbacks": [CallbackHandler()]})


if "openinference" in OPTIONS:
    from openinference.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
with propagate_attributes(user_id="mia", session_id="conv-1", version="7", metadata={"eval.task.id": "refund"}):
    langchain_agent() if "langchain" in OPTIONS else support(REQUEST)
client.shutdown()
