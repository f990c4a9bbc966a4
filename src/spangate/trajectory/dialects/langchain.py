"""LangChain's own shapes, which every tracer of LangChain passes along."""

from spangate.trajectory.dialects.dialect import Facts


def tool_message(attribute: str) -> Facts:
    """The facts in a ToolMessage. Its `status` is the envelope's, not that of the result inside."""
    message = f"tool_message({{{attribute}}})"
    return {
        "result": f"unblocked(field({message}, '$.content'))",
        "call_id": f"field({message}, '$.tool_call_id')",
        "failed": f"CASE WHEN field({message}, '$.status') = 'error' THEN true END",
    }


def metadata(attribute: str) -> Facts:
    """The facts in a run's metadata, given as one JSON attribute."""
    return {
        "conversation_id": f"field({{{attribute}}}, '$.thread_id')",
        "call_id": f"field({{{attribute}}}, '$.lc_tool_call_id')",
        **versions(f"field({{{attribute}}}, '$.lc_versions')"),
    }


def resume(given: str, thread: str, node: str, within: str | None = None) -> Facts:
    """The `resume` fact of a LangGraph span, from expressions for its input, its thread's id and its node's name.

    A graph is resumed with a Command, or with no input. Where its input is hidden, it may have been.
    An input that takes parsing to find is looked at only if the attribute that it is `within` has the word.
    """
    is_command = f"""contains({given}, '"resume"') AND json_exists({given}, '$.goto')"""
    is_state = rf"""regexp_matches({given}, '^\s*[\[{{]\s*["\[{{]')"""
    answer = f"CASE WHEN {is_command} THEN json_extract({given}, '$.resume') END"
    return {
        "resume": (
            f"CASE WHEN contains({within}, 'resume') THEN {answer} END" if within else answer,
            f"CASE WHEN {thread} IS NOT NULL AND {node} IS NULL AND {is_state} IS NOT true THEN 'null' END",
        )
    }


def resume_beside_metadata(given: str) -> Facts:
    return resume(given, "field({metadata}, '$.thread_id')", "field({metadata}, '$.langgraph_node')")


def versions(expression: str) -> Facts:
    version = f"""regexp_extract({expression}, '[''"]langchain(?:-core)?[''"]:\\s*[''"]([^''"]+)', 1)"""
    return {"framework": f"CASE WHEN {version} <> '' THEN 'langchain' END", "framework_version": version}
