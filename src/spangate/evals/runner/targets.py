"""Which agent to run, and the environment that it runs in."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx

from spangate.errors import SpangateError
from spangate.evals.runner import importing
from spangate.evals.runner.agents import Agent, Command, Endpoint, Function, with_resource

# Prints an interpreter's version, its path, and which of the worker's libraries it lacks.
_PROBE = """
import json, sys
lacking = []
for package, module in (
    ("opentelemetry-sdk", "opentelemetry.sdk.trace"),
    ("opentelemetry-exporter-otlp-proto-http", "opentelemetry.exporter.otlp.proto.http"),
):
    try:
        __import__(module)
    except ImportError:
        lacking.append(package)
print(json.dumps([sys.version_info[:2], sys.path, lacking]))
"""
_PROBE_S = 60


@dataclass(frozen=True)
class Target:
    """Which agent to run."""

    kind: Literal["agent", "command", "url"]
    given: str
    # Where a callable's module is looked for.
    folders: Sequence[str] = ()
    # The interpreter that runs a callable, if not ours, and where that looks for modules.
    python: str | None = None
    python_path: Sequence[str] = ()

    def files(self) -> list[Path]:
        """Its source, as far as that can be told. Raises if it is badly written."""
        try:
            if self.kind == "agent":
                return importing.source_of(importing.checked(self.given), [*self.folders, *self.python_path])
            if self.kind == "command":
                return importing.source_of_command(shlex.split(self.given), Path.cwd())
            if httpx.URL(self.given).scheme not in ("http", "https") or not httpx.URL(self.given).host:
                raise ValueError("should start with http:// or https:// and a host")
        except (ValueError, httpx.InvalidURL) as error:
            raise SpangateError(f"--{self.kind}: {error}") from None
        return []

    def start(self, environment: Mapping[str, str], otlp_http: str) -> Agent:
        if self.kind == "agent":
            return Function(self.python or sys.executable, [self.given, otlp_http, *self.folders], environment)
        return Command(shlex.split(self.given), environment) if self.kind == "command" else Endpoint(self.given)


def one_of(
    agent: str | None, command: str | None, url: str | None, folders: Sequence[str], python: str | None = None
) -> Target:
    if sum(given is not None for given in (agent, command, url)) != 1:
        raise SpangateError("name the agent in one way: --agent MODULE:FUNCTION, --command COMMAND or --url URL")
    if python is not None:
        if agent is None:
            raise SpangateError("--python goes only with --agent; a --command names its own interpreter")
        return Target("agent", agent, folders, *_interpreter(python))
    if agent is not None:
        return Target("agent", agent, folders)
    return Target("command", command) if command is not None else Target("url", url or "")


def _interpreter(given: str) -> tuple[str, list[str]]:
    """The program and its path for modules. Raises unless it can run the worker."""
    # Links are not followed: a virtual environment's python is one, and its target has other packages.
    if not (python := shutil.which(Path(given, "bin", "python") if Path(given).is_dir() else given)):
        raise SpangateError(f"--python: {given!r} is neither a program nor the folder of an environment")
    try:
        done = subprocess.run([python, "-c", _PROBE], stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_S)
        version, path, lacking = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, IndexError, ValueError, TypeError):
        raise SpangateError(f"--python: {python} does not run as a Python interpreter") from None
    if version < [3, 11]:
        old = ".".join(map(str, version))
        raise SpangateError(f"--python: {python} is Python {old}; use 3.11 or later, or run the agent with --command")
    if lacking:
        raise SpangateError(f"--python: {python} cannot send spans; install {' and '.join(lacking)} there")
    return str(Path(python).absolute()), list(filter(None, path))


def environment_for(release: str, environment: str, endpoint: str, protocol: str) -> dict[str, str]:
    """Ours, with tracing pointed at the runner, and without the tokens that could report an outcome."""
    kept = {name: v for name, v in os.environ.items() if not name.startswith("SPANGATE_")}
    resource = {"service.version": release, "deployment.environment.name": environment}
    return with_resource(pointed_at(kept, endpoint, protocol), resource)


def pointed_at(environment: Mapping[str, str], endpoint: str, protocol: str) -> dict[str, str]:
    """With every span sent straight to a receiver on this machine, and no setting left of another exporter."""
    kept = {name: v for name, v in environment.items() if not name.startswith("OTEL_EXPORTER_OTLP_")}
    direct = ",".join(filter(None, [kept.get("no_proxy") or kept.get("NO_PROXY"), "127.0.0.1"]))
    given = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        "OTEL_TRACES_SAMPLER": "always_on",
        # So that what an agent did before it was killed has been sent.
        "OTEL_BSP_SCHEDULE_DELAY": "200",
        "no_proxy": direct,
        "NO_PROXY": direct,
    }
    return kept | given
