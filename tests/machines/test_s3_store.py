import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from spangate.app import operations
from spangate.errors import MalformedError, SpangateError, UnavailableError
from spangate.server import querying
from spangate.store import compaction
from spangate.store.store import Store
from tests.support import object_store
from tests.support.canaries import write_contract
from tests.support.pipeline import cli, cli_json, decode, ingest, query
from tests.support.spans import Trace, merged

pytestmark = pytest.mark.external


def run(run_id, tool="lookup", result=None):
    trace = Trace(run_id)
    trace.tool(tool, {"order": 1}, result)
    return trace.finished()


def test_commands_give_what_they_give_on_a_folder(url, tmp_path):
    (tmp_path / "runs.pb").write_bytes(merged([run("good"), run("bad", "delete")]).SerializeToString())
    (tmp_path / "outcomes.jsonl").write_text('{"run_id": "good", "check": "goal_state", "passed": true}\n')
    rules = ("--rules", write_contract(tmp_path / "refund.yaml"))
    commands = [
        (0, "ingest", "runs.pb"),
        (0, "outcomes", "outcomes.jsonl"),
        (1, "gate", *rules, "--release", "v1"),
        (0, "show", "bad"),
        (0, "sql", "SELECT run_id, rule_id, (SELECT count(*) FROM spans) AS spans FROM findings"),
    ]

    def outputs(store):
        return [cli_json(*command, "--store", store, expect=code) for code, *command in commands]

    with ThreadPoolExecutor() as pool:
        on_s3, in_folder = pool.map(outputs, [url, tmp_path / "local"])
    assert on_s3[-1] == [{"run_id": "bad", "rule_id": "no-deletes", "spans": 4}]
    assert on_s3[:3] == in_folder[:3]
    assert on_s3[3]["steps"] == in_folder[3]["steps"]


def test_a_table_opens_from_its_checkpoint(url, monkeypatch):
    monkeypatch.setattr("spangate.store.table._CHECKPOINT_EVERY", 3)
    spans = operations.open_store(url, writes=True)["spans"]
    for number in range(3):
        spans.commit([spans.write([])], marks={f"mark {number}": number})
    spans.folder.child("_delta_log").delete(f"{0:020}.json")
    assert operations.open_store(url)["spans"].snapshot() == spans.snapshot()


def test_polars_and_deltalake_read_it_without_spangate(url, s3_port):
    store = operations.open_store(url, writes=True)
    repeated = run("repeated")
    for request in [repeated, repeated, *(run(f"r{n}") for n in range(6))]:
        ingest(store, request)
    options = {
        "aws_endpoint_url": f"http://127.0.0.1:{s3_port}",
        "aws_region": object_store.REGION,
        "aws_access_key_id": object_store.KEY_ID,
        "aws_secret_access_key": object_store.SECRET,
        "aws_allow_http": "true",
    }
    script = f"""
import sys, deltalake, polars
for name in ("spans", "runs", "steps"):
    frame = polars.read_delta("{url}/" + name, storage_options={options})
    rows = deltalake.QueryBuilder().register("t", deltalake.DeltaTable("{url}/" + name, storage_options={options}))
    print(frame.height, rows.execute("SELECT span_id FROM t" if name != "runs" else "FROM t").read_all().num_rows)
assert "spangate" not in sys.modules
"""

    def counts():
        return subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout.split()

    assert counts() == b"16 16 7 7 7 7".split()
    compaction.compact(store)
    compaction.vacuum(store, keep_s=-60)
    assert counts() == b"14 14 7 7 7 7".split()
    assert len(store["spans"].on_disk()) == 1


def test_a_large_file_is_read_by_ranges(url):
    noise = random.Random(1)
    rows = decode(*(run(f"r{n}", result=noise.randbytes(20_000).hex()) for n in range(300)))
    operations.open_store(url, writes=True)["spans"].append(rows)
    spans = operations.open_store(url, writes=True)["spans"]
    (file,) = spans.snapshot().files.values()
    assert file.size > 4 << 20
    assert pa.concat_tables(spans.stream(file.name)).equals(rows)


def test_writers_that_race_each_commit_once(url):
    tables = [operations.open_store(url, writes=True)["spans"] for _ in range(4)]
    batches = [[decode(run(f"r{writer}-{n}")) for n in range(6)] for writer in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda table, own: [table.append(rows) for rows in own], tables, batches))
    snapshot = operations.open_store(url, writes=True)["spans"].snapshot()
    assert (snapshot.version, len(snapshot.files)) == (24, 24)


def test_a_commit_whose_reply_is_lost_counts_once(url, link):
    spans, lost = operations.open_store(url, writes=True)["spans"], []

    def lose_one_reply(data):
        if data.startswith(b"PUT") and b"_delta_log" in data and not lost:
            lost.append(data)
            return b"HTTP/1.1 503 Service Unavailable\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
        return None

    link.on_request = lose_one_reply
    spans.append(decode(run("r")))
    assert b"if-none-match: *" in lost[0].lower()
    assert spans.snapshot().version == 1


def test_a_lease_lasts_while_it_is_renewed(url):
    first, second = operations.open_store(url, writes=True), operations.open_store(url, writes=True)
    order = []

    def wait_in_line():
        with second.lock("derive"):
            order.append("second")

    with first.lock("derive"):
        waiter = threading.Thread(target=wait_in_line)
        waiter.start()
        time.sleep(2 * first.s3.lease_seconds)
        order.append("first")
    waiter.join()
    assert order == ["first", "second"]


def test_a_holder_that_lost_its_lease_cannot_commit(url, link, monkeypatch):
    cut_off = operations.open_store(url, writes=True)
    monkeypatch.delenv("SPANGATE_S3_ENDPOINT")
    other = operations.open_store(url, writes=True)
    with cut_off.lock("derive"):
        link.cut()
        ingest(other, run("r"))
        link.restore()
        (part,) = other["runs"].snapshot().files
        with pytest.raises(UnavailableError, match="another process changed it"):
            cut_off["runs"].append(other["runs"].read(part))
    assert query(other, "SELECT run_id FROM runs") == [("r",)]


def test_sql_from_the_network_reaches_only_the_tables(url, tmp_path):
    store = operations.open_store(url, writes=True)
    ingest(store, run("r"))
    (tmp_path / "private.csv").write_text("a\n1\n")
    joined = "SELECT a.attributes['gen_ai.tool.name'] FROM spans a JOIN spans b ON a.parent_span_id = b.span_id"
    assert querying.run(store, joined)[0].to_pylist() == ["lookup"]
    for source in (f"'{tmp_path}/private.csv'", f"read_text('{tmp_path}/private.csv')", f"'{url}/spangate.json'"):
        with pytest.raises(MalformedError):
            querying.run(store, f"FROM {source}")


def test_the_redaction_key_is_never_in_the_bucket(url, monkeypatch):
    store = operations.open_store(url, writes=True)
    ingest(store, run("r"))
    assert "redaction.key" not in store.folder.names()
    monkeypatch.setenv("SPANGATE_REDACTION_KEY", "some other key entirely")
    with pytest.raises(SpangateError, match="another key"):
        ingest(operations.open_store(url, writes=True), run("s"))
    monkeypatch.delenv("SPANGATE_REDACTION_KEY")
    with pytest.raises(SpangateError, match="SPANGATE_REDACTION_KEY"):
        ingest(operations.open_store(url, writes=True), run("s"))
    monkeypatch.setenv("SPANGATE_S3_READ_ONLY", "true")
    assert query(store, "SELECT run_id FROM runs") == [("r",)]


def test_each_mistake_is_named(url, link, monkeypatch):
    with pytest.raises(SpangateError, match="s3://absent/store"):
        Store("s3://absent/store")
    with pytest.raises(SpangateError, match="holds other files"):
        Store(f"s3://{object_store.BUCKET}")
    link.cut()
    assert f"cannot reach {url}" in cli("sql", "SELECT 1", "--store", url, expect=2).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(SpangateError, match="denied"):
        Store(url)
