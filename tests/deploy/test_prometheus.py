import json
import os
import re
import shutil
from contextlib import suppress
from unittest import mock

import httpx
import pytest

from tests.support.canaries import declare, reaches, send
from tests.support.deployment import (
    DEPLOY,
    IN_CLUSTER,
    TOKENS,
    documents,
    endpoint,
    free_port,
    guarded_server,
    output,
    program,
    started,
)
from tests.support.pipeline import eventually, post
from tests.support.spans import Trace

pytestmark = pytest.mark.external
FOLDER = DEPLOY / "prometheus"
RULES = [rule for group in documents(FOLDER / "alerts.yml")[0]["groups"] for rule in group["rules"]]
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
TARGETS = [target for panel in PANELS for target in panel["targets"]]


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def server(port, prometheus_address, tmp_path_factory):
    """It starts after Prometheus, which takes five seconds to find any target."""
    with (
        mock.patch.dict(os.environ, SPANGATE_PUBLIC_URL="https://spangate.example.com"),
        guarded_server(tmp_path_factory.mktemp("scraped"), "--http-port", port) as running,
    ):
        yield running


@pytest.fixture(scope="module")
def alertmanager(tmp_path_factory):
    """Its address, and what it has sent to its webhook."""
    folder, address = tmp_path_factory.mktemp("alertmanager"), f"127.0.0.1:{free_port()}"
    with endpoint() as (url, received):
        route = {"receiver": "hook", "group_by": ["..."], "group_wait": "0s"}
        config = {"route": route, "receivers": [{"name": "hook", "webhook_configs": [{"url": url}]}]}
        (folder / "config.yml").write_text(json.dumps(config))
        options = [f"--config.file={folder}/config.yml", f"--storage.path={folder}", f"--web.listen-address={address}"]
        with started(program("prometheus-alertmanager"), *options, "--cluster.listen-address="):
            yield address, received


@pytest.fixture(scope="module")
def prometheus_address(port, alertmanager, tmp_path_factory):
    """Prometheus on the shipped configuration, with loopback addresses and short intervals."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    config = (FOLDER / "prometheus.yml").read_text().replace("15s", "1s").replace("alertmanager:9093", alertmanager[0])
    config = config.replace(IN_CLUSTER.removeprefix("http://"), f"127.0.0.1:{port}")
    config = re.sub(r"    dns_sd_configs:\n.*\n", "", config)
    assert {target.split(":")[0] for target in re.findall(r'targets: \["(.*)"\]', config)} == {"127.0.0.1"}
    (folder / "prometheus.yml").write_text(config)
    (folder / "read-token").write_text(TOKENS["read"])
    shutil.copy(FOLDER / "alerts.yml", folder)
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    with started(program("prometheus"), *options, f"--web.listen-address={address}", "--rules.alert.resend-delay=1s"):
        yield address


@pytest.fixture(scope="module")
def prometheus(server, client, prometheus_address):
    """A function from query to series."""

    def ask(expression):
        reply = client.get(f"http://{prometheus_address}/api/v1/query", params={"query": expression})
        return reply.raise_for_status().json()["data"]["result"]

    def is_scraping():
        with suppress(httpx.HTTPError):
            return ask("up == 1")

    eventually(is_scraping)
    return ask


@pytest.fixture(scope="module")
def eventful(server, client):
    """An abort, an open canary, a failing tool, a refused request and an invalid span."""
    for name in ("bad", "open", "done"):
        declare(server, name, f"v-{name}")
    server.client.post("/api/canaries/done/close").raise_for_status()
    send(server, "v-open", 5)
    send(server, "v-done", 30, passed=False, tool="pay", error="TimeoutError")
    send(server, "v-bad", 1, tool="delete")
    assert client.post(f"{server.http}/v1/traces", json={}).status_code == 401
    post(server, Trace(trace_id=b"short").finished()).raise_for_status()
    reaches(server, "bad", "abort")


def test_every_receiver_of_the_scaled_layout_is_scraped():
    (found,) = documents(FOLDER / "prometheus.yml")[0]["scrape_configs"][0]["dns_sd_configs"]
    receivers, *services = documents(FOLDER.parent / "kubernetes/scaled/receivers.yaml")
    (service,) = (each for each in services if found["names"][0].startswith(each["metadata"]["name"] + "."))
    assert service["spec"]["clusterIP"] == "None"
    assert service["spec"]["selector"] == receivers["spec"]["template"]["metadata"]["labels"]
    assert found["port"] == service["spec"]["ports"][0]["port"]


def test_promtool_accepts_the_files_and_every_alert_has_a_unit_test():
    output("promtool", "check", "config", "--syntax-only", FOLDER / "prometheus.yml")
    output("promtool", "check", "rules", "--lint-fatal", FOLDER / "alerts.yml")
    output("promtool", "test", "rules", FOLDER / "alerts.test.yml")
    cases = [case for test in documents(FOLDER / "alerts.test.yml")[0]["tests"] for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == {rule["alert"] for rule in RULES}


@pytest.mark.usefixtures("eventful")
def test_an_abort_and_the_other_events_reach_the_webhook(alertmanager):
    expected = {"CanaryAborted", "MonitorAlerting", "ToolFailing", "RequestsRefused", "RecordsRejected"}

    def summaries(key="summary"):
        alerts = [alert for body in list(alertmanager[1]) for alert in json.loads(body)["alerts"]]
        return {a["labels"]["alertname"].removeprefix("Spangate"): a["annotations"][key] for a in alerts}

    eventually(lambda: set(summaries()) >= expected)
    assert set(summaries()) == expected
    assert summaries()["CanaryAborted"] == "Canary bad aborted release v-bad."
    assert summaries()["RequestsRefused"] == "OTLP requests were refused as unauthenticated."
    assert summaries("url")["CanaryAborted"] == "https://spangate.example.com/canaries/bad"
    assert summaries("url")["RequestsRefused"] == "https://spangate.example.com/"


@pytest.mark.usefixtures("eventful")
def test_the_server_has_every_metric_that_is_named(server):
    named = {name for each in (*RULES, *TARGETS) for name in re.findall(r"spangate_\w+", each["expr"])}
    assert named - set(re.findall(r"(?m)^# TYPE (\w+)", server.client.get("/metrics").text)) == set()


@pytest.mark.usefixtures("eventful")
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: re.search(r"(spangate|process)_\w+", target["expr"])[0])
def test_a_dashboard_query_has_series_with_the_labels_of_its_legend(prometheus, target):
    expression = target["expr"].replace("$__rate_interval", "1m")
    if "job_failures" in expression:
        assert prometheus(expression) == []
        return
    labels = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
    assert all(labels <= set(series["metric"]) for series in eventually(lambda: prometheus(expression)))
