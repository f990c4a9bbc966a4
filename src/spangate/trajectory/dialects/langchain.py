"""LangChain's own shapes, which every tracer of LangChain passes along."""

from spangate.trajectory.dialects.dialect import Facts


def tool_message(attribute: str) -> Facts:
    """The facts in a ToolMessage. Its `status` is the envelope's, not that of the result inside."""
    message = f"tool_message({{{attribute}}})"
    return {
        "result": f"unblocked(field({message}, '$.content'))",
        "call_id": f"field({message}, '$.tool_call_id')",
        "failed": f"nullif(field({message}, '$.status') = 'error', false)",
    }


def metadata(attribute: str) -> Facts:
    """The facts in a run's metadata, given as one JSON attribute."""
    return {
        "conversation_id": f"field({{{attribute}}}, '$.thread_id')",
        "call_id": f"field({{{attribute}}}, '$.lc_tool_call_id')",
        **versions(f"field({{{attribute}}}, '$.lc_versions')"),
    }


def versions(expression: str) -> Facts:
    version = f"""regexp_extract({expression}, '[''"]langchain(?:-core)?[''"]:\\s*[''"]([^''"]+)', 1)"""
    return {"framework": f"CASE WHEN {version} <> '' THEN 'langchain' END", "framework_version": version}
