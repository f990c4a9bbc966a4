"""OpenInference, for LangChain, LlamaIndex, OpenAI Agents, smolagents and others."""

from spangate.trajectory.dialects import formats, genai, langchain
from spangate.trajectory.dialects.dialect import Dialect, combined, roles

_KIND = "{openinference.span.kind}"

DIALECT = Dialect(
    "openinference",
    "openinference.span.kind",
    combined(
        langchain.metadata("metadata"),
        langchain.resume_beside_metadata("{input.value}"),
        langchain.tool_message("output.value"),
        {
            "role": (
                # LlamaIndex also gives the kind LLM to private methods that only prepare a call.
                rf"CASE WHEN {_KIND} = 'LLM' AND regexp_matches({{span:name}}, '\._\w+$')"
                " AND {llm.output_messages.0.message.role} IS NULL THEN 'chain' END",
                f"CASE WHEN {_KIND} = 'TOOL' AND {{span:name}} LIKE 'handoff to %' THEN 'handoff' END",
                f"CASE WHEN regexp_matches({{llm.model_name}}, '{genai.NO_CHAT_MODEL}') AND {_KIND} = 'LLM'"
                " THEN 'chain' END",
                roles(
                    f"upper({_KIND})",
                    model=("LLM",),
                    tool=("TOOL",),
                    agent=("AGENT",),
                    chain=("EMBEDDING", "RERANKER"),
                    retrieval=("RETRIEVER",),
                    guardrail=("GUARDRAIL", "EVALUATOR"),
                ),
            ),
            "agent": "{agent.name}",
            "model": "nullif({llm.model_name}, 'unknown')",
            "provider": ("{llm.provider}", "{llm.system}"),
            "response_id": "first_of(json_extract_string(valid({output.value}), ['$.id', '$.llm_output.id']))",
            "input_tokens": "{llm.token_count.prompt}",
            "cached_tokens": "{llm.token_count.prompt_details.cache_read}",
            "cache_write_tokens": "{llm.token_count.prompt_details.cache_write}",
            "output_tokens": "{llm.token_count.completion}",
            "reasoning_tokens": "{llm.token_count.completion_details.reasoning}",
            "total_tokens": "{llm.token_count.total}",
            "cost_usd": "{llm.cost.total}",
            "input": "{messages:llm.input_messages.}",
            "output": (
                "{messages:llm.output_messages.}",
                formats.chat("single({output.value}, ['$.messages[#-1]'])"),
                # An agent's output is its answer unless it is a dump of some object.
                rf"CASE WHEN NOT regexp_matches({{output.value}}, '^(__REDACTED__|\w+\(|[\[{{<])')"
                f" AND {_KIND} = 'AGENT' THEN said('assistant', {{output.value}}) END",
            ),
            "wants_tool": "regexp_matches({llm.finish_reason}, 'tool|function_call')",
            "tool_definitions": "{under:llm.tools.}",
            "answer_tools": "CASE WHEN contains({span:scope_name}, 'smolagents') THEN ['final_answer'] END",
            "tool": "{tool.name}",
            "call_id": ("{tool.id}", "{tool_call.id}"),
            "arguments": (
                # Some frameworks record the Python call. Positional arguments have no names to give.
                "CASE WHEN list_has_all(['args', 'kwargs', 'sanitize_inputs_outputs'], json_keys({input.value}))"
                " AND json_type({input.value}, '$.kwargs') = 'OBJECT' THEN coalesce("
                "nullif(field({input.value}, '$.args'), '[]'), field({input.value}, '$.kwargs')) END",
                "{input.value}",
            ),
            "result": (
                "CASE WHEN json_exists({output.value}, '$.raw_input') THEN field({output.value}, '$.raw_output') END",
                "{output.value}",
            ),
            "failed": "CASE WHEN field(valid({output.value}), '$.is_error') = 'true' THEN true END",
        },
    ),
)
