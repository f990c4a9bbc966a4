"""`spangate run`, with small programs for agents. tests/frameworks/test_run_command.py has real frameworks."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from spangate.evals.one_off import environment, job
from tests.support.pipeline import cli, query

AGENT = """
import json, os, sys, time, urllib.request

trace, now = os.urandom(16).hex(), time.time_ns()

def span(number, operation, **more):
    given = {"gen_ai.operation.name": operation} | {f"gen_ai.tool.{k.replace('_', '.')}": v for k, v in more.items()}
    return {"traceId": trace, "spanId": f"{number:016x}", "parentSpanId": f"{1:016x}" if more else "",
            "name": operation, "startTimeUnixNano": now + number * 1000, "endTimeUnixNano": now + number * 1000 + 500,
            "status": {"code": 2, "message": "no stock"} if more else {},
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in given.items()]}

spans = [span(1, "invoke_agent"), span(2, "execute_tool", name=sys.argv[1], call_arguments='{"to": "mia@example.com"}')]
body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()
url = os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]
urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"}))
sys.exit(int(sys.argv[2]))
"""
RUNS_A_JOB = "import os, sys; from job import run; print('ended', run(['sh', '-c', sys.argv[1]], os.environ))"


def test_it_reports_on_this_commands_runs_alone_and_exits_as_the_command_did(store):
    agent = ("--", sys.executable, "-c", AGENT)
    said = cli("run", "--store", store.path, *agent, "reserve", 1, expect=1)
    assert said.stdout == ""
    assert "exited with 1. 2 spans arrived, making 1 run." in said.stderr
    assert "Add --release NAME" in said.stderr
    ((run_id, arguments),) = query(store, "SELECT run_id, arguments FROM steps WHERE kind = 'tool'")
    assert f"spangate show {run_id} --store {store.path}" in said.stderr
    assert "mia@" not in arguments

    second = cli("run", "--store", store.path, "--format", "json", *agent, "ship", 0).stdout
    assert json.loads(second)["arrived"] == {"spans": 2, "logs": 0, "runs": 1}
    assert "ship" in json.loads(second)["discover"]["patterns"][0]["subject"]
    assert "reserve" not in second
    assert run_id not in second


@pytest.mark.parametrize(
    ("script", "code", "cause"), [("true", 0, "no_exporter"), ("kill -9 $$", 137, "command_failed")]
)
def test_it_says_why_nothing_arrived(store, script, code, cause):
    report = json.loads(cli("run", "--store", store.path, "--format", "json", "sh", "-c", script, expect=code).stdout)
    assert (report["exit_code"], report["problems"][0]["id"], report["discover"]) == (code, cause, None)


def test_a_missing_program_makes_no_store():
    assert "with no quotes" in cli("run", "--", "python agent.py", expect=2).stderr
    assert not Path("spangate-data").exists()


def test_the_users_exporter_settings_give_way_and_their_content_settings_stand():
    ours = {
        "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "https://example.com",
        "OTEL_EXPORTER_OTLP_HEADERS": "key=secret",
        "OTEL_SDK_DISABLED": "true",
        "OTEL_SEMCONV_STABILITY_OPT_IN": "http",
        "OTEL_RESOURCE_ATTRIBUTES": "team=a",
    }
    given = environment.for_agent(ours, "http://127.0.0.1:1", grpc=False, capture=True, release="v 2")
    assert not given.keys() & list(ours)[:3]
    assert given["OTEL_SEMCONV_STABILITY_OPT_IN"] == "http,gen_ai_latest_experimental"
    assert given["OTEL_RESOURCE_ATTRIBUTES"] == "team=a,service.version=v%202"
    assert given[environment.CAPTURE_VARIABLE] == "SPAN_ONLY"
    for own, capture in (({environment.CAPTURE_VARIABLE: "true"}, True), ({}, False)):
        given = environment.for_agent(own, "http://127.0.0.1:1", grpc=True, capture=capture, release=None)
        assert given.get(environment.CAPTURE_VARIABLE) == own.get(environment.CAPTURE_VARIABLE)
        assert "OTEL_SEMCONV_STABILITY_OPT_IN" not in given


def started(script, prelude="", **streams):
    """Only `job`, so that a test need not wait for the store's libraries to load."""
    code = f"import signal, sys; signal.signal(2, signal.SIG_DFL); sys.path[0] = {str(Path(job.__file__).parent)!r}\n"
    command = [sys.executable, "-c", code + prelude + RUNS_A_JOB, script]
    return subprocess.Popen(command, start_new_session=True, **streams)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_is_passed_on_and_no_process_is_left(number):
    script = "trap 'exit 7' INT TERM; trap 'echo passed on' WINCH; sleep 100 & echo ready; while :; do wait; done"
    with started(script, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        # Signals are passed on only once the guard knows the command's group.
        process.send_signal(signal.SIGWINCH)
        assert process.stdout.readline() == b"passed on\n"
        process.send_signal(number)
        # The pipe closes only when the sleep has ended too.
        assert process.communicate(timeout=50)[0] == (b"" if number == signal.SIGKILL else b"ended 7\n")


def test_the_command_can_read_the_terminal_and_ctrl_c_then_reaches_it():
    ours, theirs = pty.openpty()
    takes_terminal = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY)\n"
    script = "read name; echo hello $name; read more"
    with started(script, takes_terminal, stdin=theirs, stdout=theirs) as process, os.fdopen(ours, "r+b", 0) as terminal:
        for typed, awaited in ((b"mia\n", b"hello mia"), (b"\x03", b"ended -2")):
            terminal.write(typed)
            seen = b""
            while awaited not in seen:
                assert select.select([terminal], [], [], 50)[0], seen
                seen += terminal.read(1000)
        assert process.wait(50) == 0
    os.close(theirs)
