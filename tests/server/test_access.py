import ssl

import grpc
import httpx
import pytest
import trustme

from spangate.server import child
from tests.support.canaries import write_contract
from tests.support.pipeline import EXPORT, cli, cli_json, query

ROLES = ("send", "report", "read", "admin")
TOKENS = {role: f"{role}-{'x' * 16}" for role in ROLES}
FLAGGER = {"name": "a", "namespace": "n", "metadata": {"canary": "c"}}
CALLS = [
    ("PUT", "/api/canaries/c", {"contract": "refund", "release": "v2"}, set()),
    ("POST", "/v1/traces", {}, {"send"}),
    ("POST", "/v1/logs", {}, {"send"}),
    ("POST", "/api/outcomes", [], {"report"}),
    ("GET", "/api/canaries/c", None, {"read"}),
    ("GET", "/metrics", None, {"read"}),
    ("POST", "/api/sql", {"query": "SELECT 1"}, {"read"}),
    ("POST", "/ofrep/v1/evaluate/flags/tool.x", {}, {"send", "read"}),
    ("POST", "/api/flagger/rollout", FLAGGER, {"read"}),
    ("POST", "/api/rollouts/r", {"contract": "refund", "release": "v2"}, set()),
    ("PUT", "/api/canaries/c/weight", {"weight": 1}, set()),
    ("POST", "/api/canaries/c/abort", None, set()),
    ("POST", "/api/canaries/c/close", None, set()),
    ("POST", "/api/flagger/post-rollout", FLAGGER, set()),
]


def test_each_token_does_its_own_job_over_tls(store, tmp_path, monkeypatch):
    authority, cert, key = trustme.CA(), tmp_path / "cert.pem", tmp_path / "key.pem"
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    for role, token in TOKENS.items():
        monkeypatch.setenv(f"SPANGATE_ACCESS_{role.upper()}_TOKEN", token)
    rules = write_contract(tmp_path / "refund.yaml")
    with (
        child.running(store.path, "--rules", rules, "--tls-cert", cert, "--tls-key", key) as server,
        httpx.Client(
            base_url=server.http, verify=ssl.create_default_context(cafile=trusted), trust_env=False
        ) as client,
        grpc.secure_channel(server.grpc, grpc.ssl_channel_credentials(trusted.read_bytes())) as channel,
    ):
        for method, path, body, allowed in CALLS:
            headers = ({"Authorization": f"Bearer {token}"} for token in ("wrong", *TOKENS.values()))
            found = [client.request(method, path, json=body, headers=each).status_code for each in headers]
            assert found == [401, *(200 if role in {*allowed, "admin"} else 403 for role in ROLES)], path
        for path, operations in client.get("/openapi.json").json()["paths"].items():
            for method in operations if path not in ("/healthz", "/readyz") else ():
                assert client.request(method, path.replace("{hook}", "rollout"), json=FLAGGER).status_code == 401, path

        def export(token):
            return channel.unary_unary(EXPORT).future(b"", metadata=[("authorization", f"Bearer {token}")]).code().name

        assert [*map(export, ("", TOKENS["read"], TOKENS["send"]))] == ["UNAUTHENTICATED", "PERMISSION_DENIED", "OK"]
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
        for role, stored in (("read", 0), ("admin", 1)):
            monkeypatch.setenv("SPANGATE_TOKEN", TOKENS[role])
            cli_json("gate", "--server", server.http, "--rules", rules, "--release", "v2", expect=3)
            assert query(store, "SELECT count(*) FROM decisions") == [(stored,)]


def test_beyond_loopback_needs_tokens_or_a_flag():
    assert "--allow-unauthenticated" in cli("serve", "--host", "0.0.0.0", expect=2).stderr


def test_two_roles_cannot_share_a_token(monkeypatch):
    for role in ("SEND", "REPORT"):
        monkeypatch.setenv(f"SPANGATE_ACCESS_{role}_TOKEN", "x" * 16)
    stderr = cli("serve", expect=2).stderr
    assert "share a token" in stderr
    assert "x" * 16 not in stderr


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://example.com"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "example.com"}],
)
def test_a_page_from_another_origin_can_neither_read_nor_write(shared_server, headers):
    client = shared_server[0].client
    for method, path, body in (
        ("GET", "/api/canaries", None),
        ("POST", "/api/outcomes", []),
        ("POST", "/v1/traces", {}),
    ):
        assert client.request(method, path, json=body, headers=headers).status_code == 403
        assert client.request(method, path, json=body, headers={"Origin": shared_server[0].http}).status_code == 200
