"""The refund agent in Semantic Kernel, which writes its messages to Python's logging."""

import asyncio
import logging

from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.instrumentation.logging.handler import LoggingHandler
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from refunds import REQUEST, TOOLS
from semantic_kernel import Kernel
from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import KernelArguments, kernel_function
from shared import MODEL, OPTIONS, tracer_provider

tracer_provider()
if "logs" in OPTIONS:
    logs = LoggerProvider()
    logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    logger = logging.getLogger("semantic_kernel.utils.telemetry")
    logger.addHandler(LoggingHandler(logger_provider=logs))
    logger.setLevel(logging.INFO)


async def main():
    kernel = Kernel()
    kernel.add_service(OpenAIChatCompletion(ai_model_id=MODEL))
    kernel.add_functions("shop", [kernel_function(tool) for tool in TOOLS])
    agent = ChatCompletionAgent(kernel=kernel, name="support")
    if "prompt" in OPTIONS:
        settings = PromptExecutionSettings(function_choice_behavior=FunctionChoiceBehavior.Auto())
        await kernel.invoke_prompt("{{$request}}", arguments=KernelArguments(settings, request=REQUEST))
    elif "stream" in OPTIONS:
        async for _ in agent.invoke_stream(REQUEST):
            pass
    else:
        await agent.get_response(REQUEST)


asyncio.run(main())
