"""Runs of the coding agents, which record a whole session and often no traces. One prompt is one run.

`keys` finds a session's spans and log records, each agent's dialect reads them as `records`, `merging` joins those of
one call, `prompts` cuts the session, and `rewriting` turns each prompt into a trace that is built like any other.
"""
