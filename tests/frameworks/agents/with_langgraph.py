import sys
from itertools import count

import shop
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.types import Command, interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor

LangChainInstrumentor().instrument()
ids = count()


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def reply(text="", calls=()):
    tool_calls = [{"name": name, "args": arguments, "id": f"call_{next(ids)}"} for name, arguments in calls]
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    return AIMessage(text, tool_calls=tool_calls, usage_metadata=usage)


def issue_refund(order_id: str, amount: float) -> dict:
    """Issue a refund."""
    if "pause" in sys.argv:
        interrupt("May I?")
    return shop.issue_refund(order_id, amount)


model = Scripted(messages=iter([*(reply(calls=calls) for calls in shop.TURNS), reply(shop.ANSWER)]))
tools = ToolNode([shop.lookup_order, shop.get_policy, issue_refund], handle_tool_errors=True)
agent, config = create_react_agent(model, tools, checkpointer=InMemorySaver()), {"configurable": {"thread_id": "c-1"}}
if "__interrupt__" in agent.invoke({"messages": [("user", shop.REQUEST)]}, config):
    agent.invoke(Command(resume=True), config)
