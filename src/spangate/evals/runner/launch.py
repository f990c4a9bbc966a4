"""Starts the worker under any Python, with the runner's own copy of spangate.

Only that one package is lent. The runner's other libraries stay off the path, where they could shadow the agent's.
"""

import importlib.util
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("spangate", Path(__file__).parents[2] / "__init__.py")
    assert spec and spec.loader
    sys.modules["spangate"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["spangate"])
    runpy.run_module("spangate.evals.runner.worker", run_name="__main__", alter_sys=True)
