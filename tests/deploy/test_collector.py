"""No Collector runs here. These tests do by hand what each file tells one to do."""

import gzip
import json
import re
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.support.deployment import TOKEN_VARIABLES, documents
from tests.support.pipeline import PROTOBUF, cli, query
from tests.support.spans import Trace, to_json

FILES = sorted((ROOT / "collector").glob("*.yaml"))
VARIABLES = TOKEN_VARIABLES | {"BACKEND_ENDPOINT": "https://backend.example.com", "BACKEND_TOKEN": "other"}


def configuration(name, **variables):
    text, known = (ROOT / "collector" / name).read_text(), VARIABLES | variables
    return documents(re.sub(r"\$\{env:(\w+)(?::-(.*?))?\}", lambda m: known.get(m[1], m[2]) or known[m[1]], text))[0]


def test_the_files_and_the_manual_name_one_version():
    pins = [re.findall(r"collector-contrib:[\d.]*\d", p.read_text()) for p in (*FILES, ROOT / "docs/deploying.md")]
    assert all(pins)
    assert len({pin for found in pins for pin in found}) == 1


@pytest.mark.parametrize("name", [path.name for path in FILES])
def test_what_is_defined_is_what_is_used(name):
    config = configuration(name)
    service = config["service"]
    for kind in ("receivers", "exporters"):
        assert {used for pipeline in service["pipelines"].values() for used in pipeline[kind]} == set(config[kind])
    stores = {exporter.get("sending_queue", {}).get("storage") for exporter in config["exporters"].values()} - {None}
    assert stores == set(service.get("extensions", ())) == set(config.get("extensions", ()))


@pytest.mark.parametrize("name", ["gateway.yaml", "beside.yaml"])
def test_the_server_accepts_the_exporters_address_and_token(server, client, name):
    exporter = configuration(name, SPANGATE_SERVER=server.http)["exporters"]["otlp_http/spangate"]
    url, headers = f"{exporter['endpoint']}/v1/traces", PROTOBUF | {"content-encoding": "gzip"}
    body = gzip.compress(Trace(name).finished().SerializeToString())
    assert client.post(url, content=body, headers=headers).status_code == 401
    assert client.post(url, content=body, headers=headers | exporter["headers"]).status_code == 200


def test_ingest_reads_the_form_that_is_captured(store, tmp_path):
    exporters = configuration("capture.yaml", COLLECTOR_DATA=str(tmp_path))["exporters"]
    (tmp_path / "capture").mkdir()
    for exporter in exporters.values():
        assert (exporter["format"], exporter.get("compression")) == ("json", None)
        Path(exporter["path"]).touch()
    lines = [json.dumps(to_json(Trace(run_id).finished())) + "\n" for run_id in "ab"]
    Path(exporters["file/traces"]["path"]).write_text("".join(lines))
    cli("ingest", tmp_path / "capture", "--store", store.path)
    assert query(store, "SELECT run_id FROM runs ORDER BY 1") == [("a",), ("b",)]
