"""How each instrumentation spells the same facts."""
