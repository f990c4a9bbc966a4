"""What lets several processes share a store, as far as a local folder can show it."""

from pathlib import Path

import pytest

from spangate.canary.watermarks import ReceiverWatermarks
from spangate.core import clock
from spangate.errors import NotFoundError, SpangateError, UnavailableError
from spangate.server.roles import ServerRole
from spangate.store import receivers
from spangate.store.receivers import Receiver
from spangate.store.s3.settings import S3Settings
from spangate.store.store import Store
from spangate.store.table import Table
from spangate.store.writer import Writer
from tests.support.pipeline import decode
from tests.support.spans import Trace

KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}


def rows():
    return decode(Trace().finished())


@pytest.fixture
def rivals(store):
    """Two processes' views of a table with one file."""
    store["spans"].append(rows())
    return store["spans"], Store(store.path)["spans"]


def test_an_append_passes_commits_that_it_has_not_seen(rivals):
    ours, theirs = rivals
    theirs.commit([theirs.write([rows()])], theirs.snapshot().files, marks={"place": 7})
    ours.append(rows())
    assert (len(ours.snapshot().files), ours.mark("place")) == (2, 7)


def test_a_file_is_replaced_only_once(rivals):
    ours, theirs = rivals
    old = list(ours.snapshot().files)
    theirs.commit([theirs.write(theirs.stream(old[0]))], old, rearranges=True)
    with pytest.raises(UnavailableError, match="another process"):
        ours.commit([ours.write([rows()])], old, rearranges=True)


@pytest.mark.parametrize("change", [lambda table: table.append(rows()), lambda table: table.commit([], marks={"a": 1})])
def test_a_fence_passes_own_commits_and_merges_but_no_other_change(rivals, change):
    ours, theirs = rivals
    (old,) = ours.snapshot().files
    with ours.fenced():
        ours.append(rows())
        theirs.commit([theirs.write(theirs.stream(old))], [old], rearranges=True)
        ours.append(rows())
        change(theirs)
        with pytest.raises(UnavailableError, match="another process"):
            ours.append(rows())
    ours.append(rows())


def test_a_receiver_that_cannot_commit_holds_the_gates_clock(store, tmp_path, monkeypatch):
    own = Store(store.path, log_dir=tmp_path / "log")
    receiver, writer, watermarks = Receiver(own), Writer(own), ReceiverWatermarks(store, receives=False)
    receiver.commit(writer)
    before = clock.now_us()

    def refuse(*_):
        raise UnavailableError("cut off")

    with monkeypatch.context() as patch:
        patch.setattr(Table, "commit", refuse)
        for _ in range(5):
            writer.append({"spans": rows()})
            with pytest.raises(UnavailableError):
                receiver.commit(writer)
    assert len(list(own.log_folder.glob("*.log"))) == 2
    watermarks.look()
    assert watermarks.view.listening_since <= before > watermarks.view.until

    receiver.commit(writer)
    watermarks.look()
    recovered = watermarks.view
    assert recovered.listening_since > before < recovered.until
    assert sum(file.rows for file in store["spans"].snapshot().files.values()) == 5
    receiver.leave(writer)
    watermarks.look()
    assert (receivers.listed(store), watermarks.view.until) == ([], recovered.until)


def test_a_log_folder_has_one_name_one_server_and_one_store(store, tmp_path):
    own = Store(store.path, log_dir=tmp_path / "log")
    first, writer = Receiver(own), Writer(own)
    first.commit(writer)
    with pytest.raises(SpangateError, match="another server"):
        Receiver(own)
    writer.append({"spans": rows()})
    first.leave(writer)
    assert [each.name for each in receivers.listed(store)] == [first.name] == [Receiver(own).name]
    with pytest.raises(SpangateError, match="is the log of"):
        Receiver(Store(tmp_path / "other", log_dir=tmp_path / "log"))
    with pytest.raises(NotFoundError):
        receivers.retire(store, "../spangate")


@pytest.mark.parametrize(
    ("role", "location", "log_dir", "rules", "message"),
    [
        ("receiver", "folder", None, None, "needs --log-dir"),
        ("all", "s3://bucket", None, None, "needs --log-dir"),
        ("all", "s3://bucket", Path("s3://bucket/log"), None, "local folder"),
        ("gate", "s3://bucket", Path("log"), None, "keeps no log"),
        ("receiver", "s3://bucket", Path("log"), Path("rules"), "scores nothing"),
    ],
)
def test_options_must_fit_the_role(role, location, log_dir, rules, message):
    with pytest.raises(SpangateError, match=message):
        ServerRole(role).check(location, log_dir, rules)


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (KEYS, "s3.region"),
        ({"AWS_REGION": "eu-west-1"}, "s3.access_key_id"),
        ({"AWS_REGION": "eu-west-1", "AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": ""}, "s3.access_key_id"),
        (KEYS | {"AWS_ENDPOINT_URL": "127.0.0.1:9000"}, "http://"),
        (KEYS | {"AWS_REGION": "eu-west-1", "AWS_S3_ALLOW_UNSAFE_RENAME": "true"}, "unset it"),
    ],
)
def test_nothing_is_left_for_an_s3_client_to_discover(environment, message):
    with pytest.raises(SpangateError, match=message):
        S3Settings().completed(environment)


def test_s3_settings_come_before_the_aws_variables():
    environment = KEYS | {"AWS_REGION": "us-west-2", "AWS_SESSION_TOKEN": "another's"}
    options = (
        S3Settings(region="eu-west-1", access_key_id="a", secret_access_key="b").completed(environment).connection()
    )
    assert (options["aws_endpoint"], options["aws_access_key_id"]) == ("https://s3.eu-west-1.amazonaws.com", "a")
    assert "aws_session_token" not in options


@pytest.mark.parametrize("location", ["s3://", "s3://bucket/a b", "s3://bucket/../x", "s3:/bucket", "gs://bucket"])
def test_a_bad_store_url_is_refused(location):
    with pytest.raises(SpangateError, match="s3://BUCKET/PREFIX"):
        Store(location)
