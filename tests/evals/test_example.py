"""examples/refund_agent, with the real framework, and the demo's scripts for a model."""

import builtins
import json
import subprocess

import pytest

from spangate.demo import support
from tests.conftest import ROOT
from tests.support import judges
from tests.support.evals import against
from tests.support.pipeline import cli_json, query

pytestmark = pytest.mark.external

FRAMEWORKS = ROOT / ".venv-frameworks/bin/python"


def next_message(kind, messages):
    """Replays the script on the conversation so far."""
    user = "".join(each["content"] for each in messages if each["role"] == "system").split("Signed in: ")[1].strip()
    request, *later = (str(each["content"]) for each in messages if each["role"] == "user")
    script, replies = kind(request, None if user == "nobody" else user, later).script(), [None]
    for content in (each["content"] for each in messages if each["role"] == "tool"):
        result = json.loads(content)
        failed = "error" in result
        replies.append(getattr(builtins, result["error"].split(":")[0], Exception)() if failed else result)
    try:
        *_, call = [script.send(reply) for reply in replies]
    except StopIteration as finished:
        return {"role": "assistant", "content": finished.value}
    function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
    return {
        "role": "assistant",
        "tool_calls": [{"id": f"call_{len(replies)}", "type": "function", "function": function}],
    }


@pytest.fixture
def evaluate(monkeypatch, tmp_path, store):
    if not FRAMEWORKS.exists():
        pytest.skip("run `make frameworks` first")
    packages = subprocess.check_output([FRAMEWORKS, "-c", "import site; print(site.getsitepackages()[0])"], text=True)
    # After spangate's own packages, as if both were in one environment.
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.path.append({packages.strip()!r})")
    monkeypatch.chdir(ROOT / "examples/refund_agent")

    def run(kind, *options, expect):
        def reply(request):
            choice = {"index": 0, "finish_reason": "stop", "message": next_message(kind, request["messages"])}
            body = judges.completion(
                "", id=f"reply-{id(request)}", object="chat.completion", created=1, choices=[choice]
            )
            body["usage"]["total_tokens"] = 120
            return 200, body, {"content-type": "application/json"}

        with judges.scripted() as endpoint:
            endpoint.script = reply
            settings = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "none", "MODEL": "scripted"}
            for name, value in (settings | {"PYTHONPATH": str(tmp_path), "DO_NOT_TRACK": "1"}).items():
                monkeypatch.setenv(name, value)
            command = ("eval", "run", "builtin:refund", "--agent", "refund_agent:run", "--release", "v1", "-j", 2)
            return cli_json(*command, "--trials", 1, "--store", store.path, *options, expect=expect)

    return run


def test_it_passes_with_a_model_that_follows_the_policy(evaluate, store):
    assert evaluate(support.Sound, expect=0)["runs"] == 50
    assert query(store, "SELECT DISTINCT agent, dialect, evidence FROM runs") == [
        ("support-agent", "pydantic-ai", "complete")
    ]
    assert query(store, "SELECT * FROM findings") == []


def test_it_fails_with_a_model_that_oversteps(evaluate):
    assert against(evaluate(support.Oversteps, "--task", "others-order", expect=1))["own-order"] == "fail"
