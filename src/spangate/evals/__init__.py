"""Run an agent on a scenario set. `Trial` and `ToolError` are public, for the agent; the modules are private."""

from spangate.evals.client import ToolError, Trial

__all__ = ["ToolError", "Trial"]
