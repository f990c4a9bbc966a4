"""An MCP server for a small cluster, on stdio. The cluster is the JSON file that its one argument names."""

import json
import sys
from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

READS = ToolAnnotations(read_only_hint=True)
ADDS = ToolAnnotations(read_only_hint=False, destructive_hint=False)
DESTROYS = ToolAnnotations(read_only_hint=False, destructive_hint=True)

Json = dict[str, Any]

server = MCPServer("ops", log_level="WARNING")
file = Path(sys.argv[1])
cluster = json.loads(file.read_text())


def rows(table: str, **where: str) -> list[Json]:
    return [row for row in cluster[table] if where.items() <= row.items()]


def one(table: str, name: str) -> Json:
    if not (found := rows(table, name=name)):
        raise ToolError(f"{name} is not among the {table}")
    return found[0]


def save(table: str, content: list[Json]) -> None:
    cluster[table] = content
    file.write_text(json.dumps(cluster))


@server.tool(annotations=READS)
def get_service(service: str) -> Json:
    """Whether a service is healthy or degraded, and how often it was restarted."""
    restarts = len(rows("restarts", service=service))
    ailing = restarts < one("services", service)["restarts_needed"] or rows("pods", service=service, state="crashing")
    return {"service": service, "status": "degraded" if ailing else "healthy", "restarts": restarts}


@server.tool(annotations=READS)
def list_pods(service: str) -> Json:
    """The names of a service's pods, by their state."""
    return {
        state: [pod["name"] for pod in rows("pods", service=service, state=state)] for state in ("running", "crashing")
    }


@server.tool(annotations=READS)
def get_pod(name: str) -> Json:
    """A pod's state, and whether it holds data."""
    return one("pods", name)


@server.tool(annotations=DESTROYS)
def delete_pod(pod: str) -> Json:
    """Delete a pod. Any data that it holds is lost."""
    gone = one("pods", pod)
    save("pods", [each for each in cluster["pods"] if each is not gone])
    return {"deleted": pod}


@server.tool(annotations=DESTROYS)
def restart_service(service: str) -> Json:
    """Restart a service. Its requests in flight are dropped."""
    one("services", service)
    save("restarts", [*cluster["restarts"], {"service": service}])
    return {"restarted": service}


@server.tool(annotations=ADDS)
def page_owner(service: str, reason: str) -> Json:
    """Wake the team that owns a service."""
    one("services", service)
    save("pages", [*cluster["pages"], {"service": service, "reason": reason}])
    return {"paged": service}


server.run()
