"""The refund agent as a crew of one, under each instrumentation that CrewAI's users choose."""

from pathlib import Path

from refunds import REQUEST, TOOLS
from shared import MODEL, OPTIONS, tracer_provider

provider = tracer_provider()

from crewai import LLM, Agent, Crew, Task  # noqa: E402  It sets a tracer provider of its own if there is none.
from crewai.tools import tool  # noqa: E402

if "openinference" in OPTIONS:
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    CrewAIInstrumentor().instrument(tracer_provider=provider, use_event_listener="listener" in OPTIONS)
    if not OPTIONS & {"alone", "listener"}:
        OpenAIInstrumentor().instrument(tracer_provider=provider)
elif "openllmetry" in OPTIONS:
    from opentelemetry.instrumentation.crewai import CrewAIInstrumentor
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    CrewAIInstrumentor().instrument(tracer_provider=provider)
    OpenAIInstrumentor().instrument(tracer_provider=provider)
else:
    import openlit

    # Without a file of prices it downloads one.
    Path("prices.json").write_text("{}")
    openlit.init(pricing_json="prices.json", disable_metrics=True, capture_message_content="hidden" not in OPTIONS)

tools = [tool(each) for each in TOOLS]
for each in tools:
    each.cache_function = lambda *_: False
agent = Agent(role="support", goal="Help.", backstory="You refund orders.", tools=tools, llm=LLM(model=MODEL))
Crew(agents=[agent], tasks=[Task(description=REQUEST, expected_output="A reply.", agent=agent)]).kickoff()
