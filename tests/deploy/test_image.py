"""The Dockerfile's instructions, replayed without an engine. A temporary folder stands for the image's root."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from string import Template

import httpx
import pytest

from spangate.server.child import Child
from tests.conftest import ROOT
from tests.support.canaries import declare, reaches, send, write_contract
from tests.support.deployment import DEPLOY, TOKEN_VARIABLES, TOKENS, free_port, started

pytestmark = pytest.mark.external
IS_ROOT = os.geteuid() == 0


class Image:
    def __init__(self, root, port):
        # The system's Python, since one under root's home is closed to other users.
        self.root, self.environment, self.declared = root, {"PATH": "/usr/bin:/bin"}, {}
        text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").replace("4318", str(port))
        text = re.sub(r"/(opt|usr/src|var/lib|etc)/spangate", lambda found: f"{root}{found[0]}", text)
        if not IS_ROOT:
            text = text.replace("-o 10001 -g 10001", "")
        for instruction, argument in re.findall(r"(?m)^([A-Z]+) (.*)", text):
            self._follow(instruction, argument)

    def command(self, instruction):
        return json.loads(self.declared[instruction][self.declared[instruction].index("[") :])

    def process_options(self, **variables):
        user, group = map(int, self.declared["USER"].split(":"))
        identity = {"user": user, "group": group, "extra_groups": []} if IS_ROOT else {}
        return {"env": self.environment | {"HOME": "/"} | variables, "cwd": self.declared["WORKDIR"], **identity}

    def _follow(self, instruction, argument):
        if instruction == "COPY":
            *sources, target = argument.split()
            for source in sources:
                _copy(source, Path(target))
        elif instruction == "RUN":
            # The rest of the environment stays, since it says how pip reaches its index.
            outer = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
            subprocess.run(argument, shell=True, check=True, env=outer | self.environment, umask=0o022)
        elif instruction == "ENV":
            name, value = argument.split("=", 1)
            self.environment[name] = Template(value).substitute(self.environment)
        else:
            self.declared[instruction] = argument


def _copy(source, target):
    assert f"!{source}" in (ROOT / ".dockerignore").read_text().splitlines()
    if (ROOT / source).is_dir():
        shutil.copytree(ROOT / source, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / source, target)


@pytest.fixture
def root():
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def test_the_image_serves_and_decides_as_a_user_without_rights(root):
    port = free_port()
    image = Image(root, port)
    (rules := root / "etc/spangate/rules").mkdir(parents=True)
    write_contract(rules / "refund.yaml")
    serve = [*image.command("ENTRYPOINT"), *image.command("CMD")]
    serve += ["--host", "127.0.0.1", "--grpc-port", "0", "--http-port", str(port), "--format", "json"]

    def health():
        return subprocess.run(image.command("HEALTHCHECK"), capture_output=True, **image.process_options()).returncode

    assert health() == 1
    with started(*serve, stdout=subprocess.PIPE, **image.process_options(**TOKEN_VARIABLES)) as process:
        announced = json.loads(process.stdout.readline())
        assert health() == 0
        assert Path(announced["store"]).is_relative_to(image.declared["VOLUME"])
        assert Path(announced["store"]).stat().st_uid != 0
        headers = {"Authorization": f"Bearer {TOKENS['admin']}"}
        with httpx.Client(base_url=announced["http"], headers=headers, trust_env=False, timeout=60) as client:
            server = Child(process, announced["grpc"], announced["http"], client)
            declare(server, "c", "v2")
            send(server, "v2", 40, passed=False)
            assert reaches(server, "c", "abort")["reasons"][0]["metric"] == "verified_completion"
    assert process.returncode == 0
