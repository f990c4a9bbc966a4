"""Every dialect, in order of precedence: one that wraps a standard attribute comes before the standard."""

from spangate.trajectory.dialects import (
    common,
    genai,
    google_adk,
    langsmith,
    mlflow,
    openai_agents,
    openinference,
    openllmetry,
    pydantic_ai,
    strands,
    vercel,
)

DIALECTS = (
    common.EVAL,
    openinference.DIALECT,
    openllmetry.ENTITIES,
    openllmetry.MODEL_CALLS,
    vercel.DIALECT,
    google_adk.DIALECT,
    strands.DIALECT,
    pydantic_ai.DIALECT,
    langsmith.DIALECT,
    mlflow.DIALECT,
    openai_agents.DIALECT,
    genai.OPERATIONS,
    genai.ATTRIBUTES,
    openllmetry.ANY_SPAN,
    common.ERRORS,
)
