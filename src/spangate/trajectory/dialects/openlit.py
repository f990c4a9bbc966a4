"""OpenLIT follows the GenAI conventions, but passes on Anthropic's input count, which leaves out the cache."""

from spangate.trajectory.dialects.dialect import Dialect

_CACHE = " + ".join(f"coalesce({{gen_ai.usage.cache_{use}.input_tokens}}::DOUBLE, 0)" for use in ("read", "creation"))

DIALECT = Dialect(
    "otel-genai",
    None,
    {
        "input_tokens": (
            "CASE WHEN {gen_ai.client.token.usage} IS NOT NULL"
            " AND {span:scope_name} = 'openlit.instrumentation.anthropic'"
            f" THEN {{gen_ai.usage.input_tokens}}::DOUBLE + {_CACHE} END"
        )
    },
)
