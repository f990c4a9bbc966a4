"""The manifests on a real API server, with strict field validation and the `restricted` Pod Security level."""

import json

import pytest

from tests.support import kubernetes
from tests.support.argo import ROLLOUT
from tests.support.deployment import DEPLOY, documents, output

pytestmark = pytest.mark.external
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


@pytest.fixture(scope="module")
def apply(tmp_path_factory):
    """Applies objects, and returns what the server objected to or warned of."""
    with kubernetes.api_server(tmp_path_factory.mktemp("kubernetes")) as kubectl:

        def applied(objects, *options):
            listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
            done = kubectl("apply", "--server-side", "--validate=strict", "-n=spangate", "-f-", *options, stdin=listed)
            assert done.stderr or (done.returncode, len(done.stdout.splitlines())) == (0, len(objects))
            return done.stderr

        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "spangate", "labels": RESTRICTED}}
        assert applied([namespace]) == ""
        yield applied


@pytest.fixture
def rehearse(apply):
    return lambda objects: apply(objects, "--dry-run=server")


def built(layout):
    return documents(output("kustomize", "build", DEPLOY / "kubernetes" / layout))


def pod_of(workload):
    """As its controller would make it. Only a pod is refused for its security, and checked for all its volumes."""
    spec, claims = workload["spec"]["template"]["spec"], workload["spec"].get("volumeClaimTemplates", [])
    names = [claim["metadata"]["name"] for claim in claims]
    volumes = [*spec.get("volumes", []), *({"name": n, "persistentVolumeClaim": {"claimName": n}} for n in names)]
    metadata = workload["spec"]["template"]["metadata"] | {"name": workload["metadata"]["name"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec | {"volumes": volumes}}


def test_the_base_is_admitted_and_so_is_the_scaled_layout_over_it(apply, rehearse):
    for layout, workloads in (("base", 1), ("scaled", 2)):
        objects = built(layout)
        pods = [pod_of(each) for each in objects if "template" in each.get("spec", {})]
        assert (apply(objects), rehearse(pods), len(pods)) == ("", "", workloads)


def test_the_pod_of_the_argo_example_is_admitted(rehearse):
    assert rehearse([pod_of(ROLLOUT)]) == ""


def test_a_misspelt_field_and_a_privilege_are_refused(rehearse):
    pod = json.dumps(pod_of(next(each for each in built("base") if each["kind"] == "Deployment")))
    assert "livelyProbe" in rehearse([json.loads(pod.replace("livenessProbe", "livelyProbe"))])
    privileged = pod.replace('"allowPrivilegeEscalation": false', '"allowPrivilegeEscalation": true')
    assert "violates PodSecurity" in rehearse([json.loads(privileged)])
