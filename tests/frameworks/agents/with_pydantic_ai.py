import sys

import shop
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

Agent.instrument_all()
turns = iter(shop.TURNS)


class Reply(BaseModel):
    text: str


def scripted(messages, info):
    answer = (
        ToolCallPart(info.output_tools[0].name, {"text": shop.ANSWER}) if info.output_tools else TextPart(shop.ANSWER)
    )
    parts = [ToolCallPart(name, arguments) for name, arguments in next(turns, [])] or [answer]
    return ModelResponse(parts, usage=RequestUsage(input_tokens=100, output_tokens=20))


def get_policy(topic: str) -> dict:
    try:
        return shop.get_policy(topic)
    except TimeoutError as error:
        raise ModelRetry(str(error)) from error


tools = [shop.lookup_order, get_policy, shop.issue_refund]
output_type = Reply if "structured" in sys.argv else str
Agent(FunctionModel(scripted), tools=tools, output_type=output_type).run_sync(shop.REQUEST)
