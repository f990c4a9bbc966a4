import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from spangate.app import settings
from spangate.errors import SpangateError
from spangate.judge.client import Client
from spangate.judge.spend import Usage
from spangate.trajectory.build_config import Price
from tests.support.judges import completion

MESSAGES = [{"role": "user", "content": "é" * 500}]
KEY = "a-key-for-the-tests"


def ask(endpoint, *replies, **keys):
    left = list(replies)
    endpoint.script = lambda _: left.pop(0) if len(left) > 1 else left[0]
    with closing(Client(endpoint.settings(**keys))) as client:
        return client.ask("small", MESSAGES, None), client


def test_a_request_is_deterministic_bounded_and_structured(endpoint):
    answer, client = ask(endpoint, completion("hello"), api_key=f"{KEY}\n", url=f"{endpoint.url}/?api-version=1")
    assert (answer.text, answer.served_model, client.budget.spent.tokens) == ("hello", "small-1", 120)
    assert endpoint.heads == [("/v1/chat/completions?api-version=1", f"Bearer {KEY}")]
    (request,) = endpoint.requests
    assert (request["temperature"], request["max_tokens"], request["response_format"]["type"]) == (
        0,
        1000,
        "json_schema",
    )


@pytest.mark.parametrize(
    ("reply", "words", "calls"),
    [
        ((500, b"oops"), "answered 500", 3),
        ((429, b"", {"Retry-After": "0"}), "answered 429", 3),
        ((400, {"error": "max_tokens is too large for the context"}), "answered 400", 2),
        ((307, b"", {"Location": "/elsewhere"}), "answered 307", 1),
        ((200, b"<html>"), "not a chat completion", 1),
        ((200, b"[]"), "not a chat completion", 1),
        ({"choices": []}, "not a chat completion", 1),
        (completion(None), "has no text", 1),
        (completion([{"type": "thinking", "thinking": "Yes"}]), "has no text", 1),
        (completion(5), "not a chat completion", 1),
        (completion([{"type": "refusal", "refusal": "I cannot."}]), "refused to judge", 1),
        ({"choices": [{"finish_reason": "content_filter"}]}, "refused to judge", 1),
        ({"choices": [{"finish_reason": "length", "message": {"content": "{}"}}]}, "cut off", 1),
        pytest.param((200, b" " * (2 << 20)), "larger than 1 MiB", 1, id="large"),
        ((200, b"{", {"Content-Length": "9"}), "RemoteProtocolError", 3),
    ],
)
def test_a_failed_call_names_its_cause(endpoint, reply, words, calls):
    answer, client = ask(endpoint, reply)
    assert words in answer.problem
    assert (len(endpoint.requests), client.stopped) == (calls, None)


def test_a_retry_can_succeed_and_only_work_that_may_have_been_done_is_charged(endpoint):
    assert ask(endpoint, (429, b""), completion("hello"))[1].budget.spent.tokens == 120
    answer, client = ask(endpoint, (503, b""), completion("hello"))
    assert answer.text == "hello"
    assert client.budget.spent.tokens > 120 + 1000 + 1000


def test_a_silent_endpoint_times_out(endpoint):
    released = threading.Event()
    endpoint.script = lambda _: released.wait() and completion("late")
    try:
        with closing(Client(endpoint.settings(timeout_s=0.05))) as client:
            assert "timeout_s" in client.ask("small", MESSAGES, None).problem
    finally:
        released.set()


def test_a_list_of_parts_gives_its_text_and_not_its_reasoning(endpoint):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "no"}]}
    content = [thinking, {"type": "text", "text": "hel"}, {"type": "text", "text": "lo"}]
    assert ask(endpoint, completion(content))[0].text == "hello"


def test_a_refusal_is_told_in_the_models_words(endpoint):
    answer, _ = ask(endpoint, {"choices": [{"message": {"content": None, "refusal": "I cannot\nhelp."}}]})
    assert (answer.problem, answer.detail) == ("the model refused to judge this run", "I cannot help.")


def test_an_error_that_quotes_the_request_costs_later_calls_no_parameter(endpoint):
    endpoint.script = lambda request: (422, {"error": "too long", "input": request})
    with closing(Client(endpoint.settings())) as client:
        assert client.ask("small", MESSAGES, None).status == 422
        endpoint.script = lambda _: completion("ok")
        client.ask("small", MESSAGES, None)
    assert endpoint.requests[-1] == endpoint.requests[0]


@pytest.mark.parametrize(
    "words",
    [
        "Unsupported parameter: '{}'",
        "`{}` is deprecated for this model.",
        "Incompatible argument: {}",
        "{1} is deprecated",
    ],
)
def test_parameters_that_a_model_does_not_support_are_dropped(endpoint, words):
    def picky(request):
        refused = [name for name in ("max_tokens", "temperature", "response_format") if name in request]
        return (
            (400, {"error": {"message": words.format(refused[0], refused[0].capitalize())}})
            if refused
            else completion("ok")
        )

    endpoint.script = picky
    with closing(Client(endpoint.settings())) as client:
        assert [client.ask("small", MESSAGES, None).text for _ in range(2)] == ["ok", "ok"]
    assert len(endpoint.requests) == 5
    assert endpoint.requests[-1]["max_completion_tokens"] == 1000


@pytest.mark.parametrize("reply", [(401, {"error": f"wrong key {KEY[:12]}"}), (400, {"error": KEY}), completion(KEY)])
def test_an_echo_of_the_key_goes_no_further(endpoint, reply):
    answer, client = ask(endpoint, reply, api_key=KEY)
    assert KEY[:12] not in repr((answer, client.stopped, endpoint.settings(api_key=KEY)))


def test_an_unusable_key_is_refused_without_being_shown():
    with pytest.raises(SpangateError, match="one line of ASCII") as caught:
        settings.load({"SPANGATE_JUDGE_API_KEY": f"{KEY}\nx"})
    assert KEY not in str(caught.value)


def test_a_refused_key_or_a_closed_port_stops_the_client(endpoint):
    _, client = ask(endpoint, (401, b""))
    assert "judge.api_key" in client.stopped
    assert client.ask("small", MESSAGES, None) is None
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        _, client = ask(endpoint, None, url=f"http://user:{KEY}@127.0.0.1:{unheard.getsockname()[1]}")
    assert client.stopped.startswith("cannot connect")
    assert (KEY in client.stopped, client.budget.spent.tokens) == (False, 0)


def test_an_endpoint_that_keeps_failing_is_given_up_on(endpoint):
    endpoint.script = lambda _: (503, b"")
    with closing(Client(endpoint.settings())) as client:
        assert sum(client.ask("small", MESSAGES, None) is not None for _ in range(25)) == 20
    assert "in a row" in client.stopped


@pytest.mark.parametrize("reported", ["truly", None, {"prompt_tokens": 0, "completion_tokens": 0}, "nonsense"])
@pytest.mark.parametrize("cap", [{"max_tokens": 20_000}, {"max_cost_usd": 0.03}])
def test_the_cap_holds_with_many_calls_at_once_whatever_usage_is_reported(endpoint, reported, cap):
    """The endpoint is as costly as one can be: a token a byte, and the longest reply allowed."""
    price, used, together = Price(input=1, output=2), [], threading.Barrier(4)

    def costly(request):
        used.append(
            usage := Usage(len(json.dumps(request["messages"], ensure_ascii=False).encode()), request["max_tokens"])
        )
        if len(used) <= together.parties:
            together.wait(30)
        truth = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
        return completion("ok", usage=truth if reported == "truly" else reported)

    endpoint.script = costly
    with closing(Client(endpoint.settings(**cap))) as client, ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda _: client.ask("small", MESSAGES, price), range(40)))
    spent = sum(map(sum, used)) if "max_tokens" in cap else sum(usage.cost(price) for usage in used)
    assert 0.6 < spent / next(iter(cap.values())) <= 1
    assert answers.count(None) == 40 - len(used)
