"""Follows a page of the manual as its reader would.

- A block whose first line is a comment with a file's name, such as `# agent.py`, is saved under that name.
- A `python` block with no name is run.
- In a `console` block each `$ ` line is run, and the lines under it must be in its output, but for `...`.
  `# exits 3` gives its exit code, and `&` starts a server.
- A `diff` block edits `agent.py`.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import httpx

from tests.support import in_process, programs
from tests.support.pipeline import eventually

FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
NEEDS_A_SHELL = re.compile(r"[|<>$*;&`]")
QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")


def squeezed(text):
    return " ".join(text.split())


def is_ready(port):
    try:
        return httpx.get(f"http://{programs.LOOPBACK}:{port}/readyz", trust_env=False).is_success
    except httpx.TransportError:
        return False


class Reader(ExitStack):
    """Works in the current folder. Free ports stand in for 4317 and 4318."""

    def __enter__(self):
        self.ports = dict(zip(("4317", "4318"), map(str, programs.free_ports(2)), strict=True))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.enter_context(mock.patch.dict(os.environ, PATH=path))
        self.checked = 0
        return self

    def follow(self, page):
        page = re.sub(r"\b431[78]\b", lambda port: self.ports[port[0]], page)
        actions = {"console": self.type, "diff": self.edit, "python": self.execute}
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
            if FILE_NAME.match(block):
                self.write(block)
            else:
                assert language in actions, f"nothing runs this block:\n{block}"
                actions[language](block)

    def write(self, block):
        path = Path(FILE_NAME.match(block)[1])
        path.parent.mkdir(parents=True, exist_ok=True)
        # JSON and CSV have no comments.
        path.write_text(block.partition("\n")[2] if path.suffix in (".json", ".jsonl", ".csv") else block)

    def edit(self, block):
        lines, agent = block.splitlines(keepends=True), Path("agent.py")
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert agent.read_text().count(old) == 1
        agent.write_text(agent.read_text().replace(old, new))

    def execute(self, block):
        self.run(shlex.join([sys.executable, "-c", block]))

    def type(self, block):
        for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            if command.startswith("export "):
                os.environ.update(word.split("=", 1) for word in shlex.split(command, comments=True)[1:])
            elif command.startswith("cd "):
                os.chdir(command.removeprefix("cd "))
            elif command.endswith("&"):
                self.serve(shlex.split(command[:-1]))
            else:
                printed = squeezed(self.run(command))
                assert [line for line in shown if line != "..." and squeezed(line) not in printed] == [], printed

    def serve(self, command):
        ports = ("--grpc-port", self.ports["4317"], "--http-port", self.ports["4318"])
        self.enter_context(programs.started([*command, *ports], Path("log")))
        eventually(lambda: is_ready(self.ports["4318"]))

    def run(self, command):
        words = shlex.split(command, comments=True)
        if words[0] == "spangate" and not NEEDS_A_SHELL.search(QUOTED.sub("", command)):
            done = in_process.run(words[1:])
        else:
            done = subprocess.run(["sh", "-c", command], capture_output=True, text=True, timeout=300, check=False)
        code = re.search(r"# exits (\d)", command)
        assert done.returncode == (int(code[1]) if code else 0), command + done.stdout + done.stderr
        self.checked += 1
        return done.stdout + done.stderr
