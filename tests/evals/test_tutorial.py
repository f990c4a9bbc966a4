"""docs/tutorial.md, followed from the top: its files are written, its diffs applied and its commands run."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
from ruamel.yaml import YAML

from tests.conftest import ROOT
from tests.support import programs
from tests.support.pipeline import eventually


def squeezed(text):
    return " ".join(text.split())


def is_ready(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success
    except httpx.TransportError:
        return False


class Reader:
    def __init__(self, stack, http_port):
        self.stack, self.http_port = stack, http_port
        self.environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def write(self, block):
        path = Path(block.splitlines()[0].removeprefix("# "))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block)

    def edit(self, block):
        lines, agent = block.splitlines(keepends=True), Path("agent.py")
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert agent.read_text().count(old) == 1
        agent.write_text(agent.read_text().replace(old, new))

    def type(self, block):
        for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            if command.startswith("export "):
                self.environment.update([command.removeprefix("export ").split("=", 1)])
            elif command.endswith("&"):
                self.stack.enter_context(programs.started(shlex.split(command[:-1]), Path("log"), env=self.environment))
                eventually(lambda: is_ready(self.http_port))
            else:
                printed = self.run(command)
                assert [line for line in shown if squeezed(line) not in squeezed(printed)] == [], printed

    def run(self, command):
        done = subprocess.run(["sh", "-c", command], env=self.environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == int(command.partition("# exits ")[2] or 0), command + done.stdout + done.stderr
        return done.stdout


def test_the_tutorial():
    grpc_port, http_port = programs.free_ports(2)
    ports = {"4317": str(grpc_port), "4318": str(http_port)}
    page = re.sub(r"\b431[78]\b", lambda port: ports[port[0]], (ROOT / "docs/tutorial.md").read_text())
    with ExitStack() as stack:
        reader = Reader(stack, http_port)
        actions = {"python": reader.write, "yaml": reader.write, "diff": reader.edit, "console": reader.type}
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
            actions[language](block)
    steps = YAML(typ="safe").load(Path(".github/workflows/agent.yml"))["jobs"]["gate"]["steps"]
    reader.environment |= {"GITHUB_SHA": "0a1b2c3", "GITHUB_STEP_SUMMARY": "summary.md"}
    for step in steps[-2:]:
        reader.run(step["run"])
    assert "0a1b2c3" in Path("summary.md").read_text()
