"""Chat completions from an OpenAI-compatible endpoint, within a budget. No address or key reaches a message."""

import json
import math
import threading
import time
from dataclasses import dataclass, replace
from typing import Any

import httpx

from spangate.errors import SpangateError
from spangate.judge.prompt import REPLY_SCHEMA
from spangate.judge.settings import EndpointSettings
from spangate.judge.spend import Amount, Budget, Usage
from spangate.trajectory.build_config import Price

FIRST_PAUSE_S = 1.0
_LONGEST_PAUSE_S = 30.0
_ATTEMPTS = 3
_MOST_FAILURES_IN_A_ROW = 20
_MAX_REPLY_BYTES = 1 << 20
# A token is at least a byte. This is for those that a chat template adds.
_TEMPLATE_TOKENS = 256
# An endpoint that names one of these in refusing a request is asked without it, whatever its words.
_OPTIONAL = ("max_tokens", "temperature", "response_format", "seed")
_HOPELESS = {401: "check {0}.api_key", 403: "check {0}.api_key", 404: "check {0}.url and the {0}'s model"}
_REFUSED = {"judge": "the model refused to judge this run", "simulator": "the model refused to play this user"}
_UNREACHABLE = "cannot connect to the endpoint"


@dataclass(frozen=True)
class Answer:
    """Either the model's `text`, or the `problem` that kept it from giving one."""

    text: str = ""
    problem: str | None = None
    served_model: str | None = None
    # None where the endpoint did not say, and the call may have used all that it could.
    usage: Usage | None = None
    # What the endpoint said of the problem.
    detail: str = ""
    status: int | None = None
    worth_retrying: bool = False
    retry_after_s: float = 0


@dataclass(frozen=True)
class Form:
    """The JSON that a reply should be, and how it is sampled."""

    name: str
    schema: dict[str, Any]
    temperature: float = 0
    seed: int | None = None


_VERDICT = Form("verdict", REPLY_SCHEMA)


class Client:
    """Safe to share between threads. Once `stopped` holds a cause, it makes no more calls."""

    def __init__(self, settings: EndpointSettings) -> None:
        if settings.url is None:
            raise SpangateError("there is no endpoint for judges; give --url, or url under [judge] in spangate.toml")
        try:
            base = httpx.URL(settings.url.get_secret_value())
            self._url = base.copy_with(
                path=base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
            )
        except httpx.InvalidURL:
            problem = f"{settings.section}.url is not a valid address; write it like http://127.0.0.1:8080/v1"
            raise SpangateError(problem) from None
        self._key = settings.api_key.get_secret_value() if settings.api_key else ""
        self._secrets = [*filter(None, [self._key, base.password, *(v for v in base.params.values() if len(v) > 15)])]
        # A compressed body could be small on the wire and without bound in memory.
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        headers |= {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._http = httpx.Client(headers=headers, follow_redirects=False)
        self._settings, self._refused, self._failures = settings, set[tuple[str, str]](), 0
        self._stopping = threading.Event()
        self.budget = Budget(settings.max_tokens, settings.max_cost_usd)
        self.stopped: str | None = None

    def close(self) -> None:
        self._http.close()

    def stop(self, cause: str) -> None:
        self.stopped = self.stopped or cause
        self._stopping.set()

    def ask(
        self,
        model: str,
        messages: list[dict[str, str]],
        price: Price | None,
        form: Form = _VERDICT,
        deadline: float = math.inf,
    ) -> Answer | None:
        """None if no call was made: the budget is spent, the client has stopped, or `deadline` (monotonic) is up."""
        answer, attempts = None, 0
        without = {name for name in _OPTIONAL if (model, name) in self._refused}
        while attempts < _ATTEMPTS:
            latest = self._paid_for(self._body(model, messages, form, without), price, deadline)
            if latest is None:
                break
            answer = latest
            named = {name for name in _OPTIONAL if name in answer.detail.lower()} - without
            if named and answer.status in (400, 422):
                without |= named
                continue
            # Only a success shows that the parameters were the cause. An error may just quote the request.
            if answer.status is None and not answer.worth_retrying:
                self._refused |= {(model, name) for name in without}
            attempts += 1
            if not answer.worth_retrying:
                break
            if attempts < _ATTEMPTS:
                self._stopping.wait(min(max(answer.retry_after_s, FIRST_PAUSE_S * attempts**2), _LONGEST_PAUSE_S))
        if answer is not None:
            self._heed(answer)
        return answer

    def _heed(self, answer: Answer) -> None:
        self._failures = self._failures + 1 if answer.worth_retrying else 0
        if answer.status in _HOPELESS:
            self.stop(f"{answer.problem}; {_HOPELESS[answer.status].format(self._settings.section)}")
        elif answer.problem == _UNREACHABLE:
            self.stop(f"{answer.problem}; check {self._settings.section}.url and its certificate")
        elif self._failures >= _MOST_FAILURES_IN_A_ROW:
            self.stop(f"{_MOST_FAILURES_IN_A_ROW} runs in a row got no answer: {answer.problem}")

    def _body(self, model: str, messages: list[dict[str, str]], form: Form, without: set[str]) -> bytes:
        limit = "max_completion_tokens" if "max_tokens" in without else "max_tokens"
        body: dict[str, Any] = {"model": model, "messages": messages, limit: self._settings.max_reply_tokens}
        if "temperature" not in without:
            body["temperature"] = form.temperature
        if "seed" not in without and form.seed is not None:
            body["seed"] = form.seed
        if "response_format" not in without:
            schema = {"name": form.name, "strict": True, "schema": form.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return json.dumps(body, ensure_ascii=False).encode(errors="replace")

    def _paid_for(self, body: bytes, price: Price | None, deadline: float) -> Answer | None:
        most = used = Amount.of(Usage(len(body) + _TEMPLATE_TOKENS, self._settings.max_reply_tokens), price)
        if not self.budget.reserve(most):
            return None
        try:
            timeout = min(self._settings.timeout_s, deadline - time.monotonic())
            answer = None if self.stopped or timeout <= 0 else self._call(body, timeout)
            usage = answer.usage if answer else Usage()
            used = most if usage is None else Amount.of(usage, price)
            return answer
        finally:
            self.budget.settle(most, used)

    def _call(self, body: bytes, timeout: float) -> Answer:
        deadline, received, section = time.monotonic() + timeout, bytearray(), self._settings.section
        try:
            with self._http.stream("POST", self._url, content=body, timeout=timeout) as response:
                for chunk in response.iter_raw():
                    received += chunk
                    if len(received) > _MAX_REPLY_BYTES:
                        return Answer(problem=f"the reply is larger than {_MAX_REPLY_BYTES >> 20} MiB")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("")
        except (httpx.ConnectError, httpx.ConnectTimeout):
            return Answer(problem=_UNREACHABLE, usage=Usage(), worth_retrying=True)
        except httpx.TimeoutException:
            return Answer(problem=f"no answer came within {section}.timeout_s", worth_retrying=True)
        except httpx.HTTPError as error:
            # httpx's message can quote a header's value.
            return Answer(problem=f"the request failed with {type(error).__name__}", worth_retrying=True)
        text = received.decode(errors="replace")
        for secret in self._secrets:
            text = text.replace(secret, "[key]") if len(secret) >= 8 else text
        return _completion(text, section) if response.status_code == httpx.codes.OK else _http_error(response, text)


def _http_error(response: httpx.Response, text: str) -> Answer:
    status, wait = response.status_code, response.headers.get("retry-after", "")
    return Answer(
        problem=f"the endpoint answered {status}",
        # A refusal is free. A server that failed may have done the work first.
        usage=Usage() if status < 500 else None,
        # Endpoints quote a part of the key that they refuse.
        detail="" if status in (401, 403) else " ".join(text.split()),
        status=status,
        worth_retrying=status in (408, 429) or status >= 500,
        retry_after_s=float(wait) if wait.isascii() and wait.isdigit() else 0,
    )


def _completion(text: str, section: str) -> Answer:
    known = Answer(problem="the reply is not a chat completion")
    try:
        document = json.loads(text)
        served = document.get("model")
        known = replace(known, served_model=served if isinstance(served, str) else None, usage=_usage(document))
        choice = document["choices"][0]
        if choice.get("finish_reason") == "length":
            return replace(known, problem=f"the reply was cut off; raise {section}.max_reply_tokens")
        message = choice.get("message") or {}
        parts = _parts(message.get("content"))
        refusal = message.get("refusal") or parts["refusal"]
        if refusal or choice.get("finish_reason") in ("content_filter", "refusal"):
            return replace(known, problem=_REFUSED[section], detail=" ".join((refusal or "").split()))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return known
    if not parts["text"]:
        return replace(known, problem="the model's reply has no text") if message else known
    return replace(known, text=parts["text"], problem=None)


def _parts(content: Any) -> dict[str, str]:
    """The `text` and the `refusal` in a message's content, which may be a list. Reasoning is no part of either."""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    return {kind: "".join(part[kind] for part in parts if part.get("type") == kind) for kind in ("text", "refusal")}


def _usage(document: dict[str, Any]) -> Usage | None:
    """Some endpoints report zeros for what they did not count, and some count reasoning only in the total."""
    reported = document["usage"] if isinstance(document.get("usage"), dict) else {}
    given, written, total = (
        value if type(value := reported.get(f"{name}_tokens")) is int and 0 < value < 2**40 else 0
        for name in ("prompt", "completion", "total")
    )
    return Usage(given, max(written, total - given)) if given and written else None
