"""A sandbox that is the user's own MCP server, as a set declares it."""

import shlex
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from spangate.contract.values import Section
from spangate.evals.runner import importing

Function = Annotated[str, AfterValidator(importing.checked)]


def _variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"{name!r:.80} should be the name of an environment variable, such as OPS_MCP_URL")
    return name


def _words(given: Any) -> Any:
    try:
        return shlex.split(given) if isinstance(given, str) else given
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {str(error).lower()}") from None


def _own_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "http" or parts.netloc not in ("127.0.0.1:{port}", "localhost:{port}"):
        raise ValueError("should be like http://127.0.0.1:{port}/mcp, since each trial starts a server of its own")
    return url


Variable = Annotated[str, AfterValidator(_variable)]


class McpServer(Section):
    command: Annotated[list[str], Field(min_length=1), BeforeValidator(_words)]
    env: dict[Variable, str] = Field(default_factory=dict)
    # Without it, the server speaks on its standard input and output.
    url: Annotated[str, AfterValidator(_own_address)] | None = None

    @model_validator(mode="after")
    def _is_told_its_port(self) -> Self:
        is_told = any("{port}" in word for word in (*self.command, *self.env.values()))
        if self.url and not is_told:
            raise ValueError("url needs {port} in command or env, so that the server knows where to listen")
        if is_told and not self.url:
            raise ValueError("{port} needs the key 'url', such as http://127.0.0.1:{port}/mcp")
        return self


class McpSandbox(Section):
    mcp: McpServer
    snapshot: Function
    setup: Function | None = None

    def __str__(self) -> str:
        """Its name in messages and outcomes. The command may hold a secret."""
        return "sandbox.mcp"


def _either(given: Any) -> Any:
    """Chosen here, so that an error names the keys of one form only."""
    if isinstance(given, dict):
        return McpSandbox.model_validate(given)
    if not isinstance(given, str):
        raise ValueError("should be package.module:name, or have the keys mcp and snapshot")
    return importing.checked(given)


AnySandbox = Annotated[str | McpSandbox, BeforeValidator(_either)]
