import json
import os
from pathlib import Path

import pytest

from spangate.contract.load import load_all, parse
from tests.conftest import ROOT
from tests.support.deployment import DEPLOY, IN_CLUSTER, TOKEN_VARIABLES, documents, output, run

pytestmark = pytest.mark.external
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def built():
    return output("kustomize", "build", DEPLOY / "kubernetes/base")


@pytest.fixture(scope="module")
def kinds(built):
    return {each["kind"]: each for each in documents(built)}


def test_the_pod_fits_the_image_and_the_server(kinds, server, client):
    pod = kinds["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert "USER {runAsUser}:{runAsGroup}\n".format(**pod["securityContext"]) in DOCKERFILE
    assert {each["name"] for each in container["env"] if "secretKeyRef" in each["valueFrom"]} == set(TOKEN_VARIABLES)
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert client.get(server.http + container[probe]["httpGet"]["path"]).status_code == 200
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert f"SPANGATE_STORE={mounts['store']}/" in DOCKERFILE
    assert f'"--rules", "{mounts["rules"]}"' in DOCKERFILE
    assert [parse(text).name for text in kinds["ConfigMap"]["data"].values()] == ["refund"]


def test_the_service_has_the_address_that_the_other_files_use(kinds):
    service = kinds["Service"]
    ports = {port["name"]: port["port"] for port in service["spec"]["ports"]}
    assert "http://{name}.{namespace}.svc:{}".format(ports["http"], **service["metadata"]) == IN_CLUSTER
    assert service["spec"]["selector"] == kinds["Deployment"]["spec"]["template"]["metadata"]["labels"]


def test_compose_needs_every_token_and_publishes_only_on_loopback():
    command = ("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json")
    service = json.loads(output(*command, env=os.environ | TOKEN_VARIABLES))["services"]["spangate"]
    assert service["environment"] == TOKEN_VARIABLES
    assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
    assert Path(service["build"]["context"]) == ROOT
    assert (ROOT / service["build"]["dockerfile"]).is_file()
    (rules,) = (volume for volume in service["volumes"] if volume["type"] == "bind")
    assert f'"--rules", "{rules["target"]}"' in DOCKERFILE
    assert "refund" in load_all(Path(rules["source"]))
    for name in TOKEN_VARIABLES:
        refused = run(*command, env=os.environ | TOKEN_VARIABLES | {name: ""})
        assert (refused.returncode, name in refused.stderr) == (1, True)
