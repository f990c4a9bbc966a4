"""How Argo Rollouts runs the shipped Rollout and judges its web metrics, as far as they use it."""

import json
import re
from collections import Counter

import httpx

from tests.support.deployment import DEPLOY, IN_CLUSTER, TOKENS, documents

TEMPLATES = {each["metadata"]["name"]: each["spec"] for each in documents(DEPLOY / "argo/templates.yaml")}
(ROLLOUT,) = documents(DEPLOY / "argo/rollout.yaml")
CANARY = ROLLOUT["spec"]["strategy"]["canary"]


def _resolved(analysis, release, baseline, server, tokens):
    """The metrics of one of the example Rollout's analyses, with their arguments filled in."""
    sources = {"Latest": release, "Stable": baseline, "metadata.namespace": "prod", "metadata.name": "agent"} | tokens

    def value(argument):
        match argument:
            case {"value": text}:
                return text.replace(IN_CLUSTER, server)
            case {"valueFrom": {"podTemplateHashValue": key}} | {"valueFrom": {"fieldRef": {"fieldPath": key}}}:
                return sources[key]
        return sources[argument["valueFrom"]["secretKeyRef"]["key"]]

    template = TEMPLATES[analysis["templates"][0]["templateName"]]
    text = json.dumps(template["metrics"])
    for name, argument in {each["name"]: each for each in (*template["args"], *analysis["args"])}.items():
        text = text.replace("{{args." + name + "}}", value(argument))
    assert "{{" not in text
    return json.loads(text)


def metrics(server, client, release, baseline="stable", tokens=TOKENS, lenient=False):
    """Those of one try of the example Rollout, by name."""
    analyses = (CANARY["analysis"], *(step["analysis"] for step in CANARY["steps"] if "analysis" in step))
    specs = (spec for each in analyses for spec in _resolved(each, release, baseline, server.http, tokens))
    return {spec["name"]: Metric(spec, client, lenient) for spec in specs}


class Try:
    """One try of the example Rollout, second by second, on a stepped server. `base` answers in place of that."""

    def __init__(self, server, client, release):
        self._server, self._client, self._release = server, client, release
        self.phase, self.weight, self.seconds, self.base = "Progressing", 0, 0, None
        self._background, self._steps = self._start(CANARY["analysis"]), self._walk()

    def wait(self, seconds):
        """Until that much time has passed, or the rollout has ended or paused."""
        for _ in range(seconds):
            if self.phase != "Progressing":
                break
            self._measure(self._background)
            if self.phase == "Progressing":
                next(self._steps, None)
            self.seconds += 1
            self._server.clock.advance(1)
        return self.phase

    def _walk(self):
        for step in CANARY["steps"]:
            self.weight = step.get("setWeight", self.weight)
            for _ in range(_seconds(step["pause"]["duration"]) if "pause" in step else 0):
                yield
            run = self._start(step["analysis"]) if "analysis" in step else {}
            while not self._measure(run):
                yield
        self.phase, self.weight = "Healthy", 100

    def _start(self, analysis):
        """Each metric, and when it is next due."""
        specs = _resolved(analysis, self._release, "stable", self._server.http, TOKENS)
        return {Metric(s, self._client): self.seconds + _seconds(s.get("initialDelay", "0s")) for s in specs}

    def _measure(self, run):
        """Whether the run has succeeded."""
        for metric, due in run.items():
            if due <= self.seconds and metric.measure(1, self.base) == "Running":
                run[metric] = self.seconds + metric.pause_s
        phases = {metric.phase for metric in run}
        if phases & {"Failed", "Error"}:
            self.phase, self.weight = "Degraded", 0
        elif "Inconclusive" in phases:
            self.phase = "Paused"
        return phases <= {"Successful"}


def _seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60}[duration[-1]]


class Metric:
    """`lenient` is Argo up to 1.9.1, to which any 2xx that is not JSON is a success."""

    def __init__(self, spec, client, lenient=False):
        self.spec, self._client, self._lenient = spec, client, lenient
        self._taken = []

    def measure(self, times=1, base=None):
        """The phase after that many more measurements. `base` answers in place of the template's server."""
        for _ in range(times):
            if self.phase == "Running":
                self._taken.append(self._measurement(base))
        return self.phase

    @property
    def phase(self):
        totals, spec = Counter(self._taken), self.spec
        streak = spec.get("consecutiveSuccessLimit", 0)
        if self._ends_with("Error", spec.get("consecutiveErrorLimit", 4) + 1):
            return "Error"
        if totals["Inconclusive"] > spec.get("inconclusiveLimit", 0):
            return "Inconclusive"
        if totals["Failed"] > spec.get("failureLimit", 0):
            return "Failed"
        if streak and self._ends_with("Successful", streak):
            return "Successful"
        count = spec.get("count") or (None if "interval" in spec else 1)
        if count and len(self._taken) - totals["Error"] >= count:
            return "Inconclusive" if streak else "Successful"
        return "Running"

    @property
    def pause_s(self):
        return 10 if self._taken[-1] == "Error" else _seconds(self.spec["interval"])

    def _ends_with(self, phase, times):
        return self._taken[-times:] == [phase] * times

    def _measurement(self, base):
        web = self.spec["provider"]["web"]
        url = base + httpx.URL(web["url"]).path if base else web["url"]
        headers = {header["key"]: header["value"] for header in web["headers"]}
        try:
            reply = self._client.request(
                web.get("method", "GET"),
                url,
                headers=headers,
                json=web.get("jsonBody"),
                timeout=web.get("timeoutSeconds", 10),
            )
            result = reply.raise_for_status().json()[re.fullmatch(r"\{\$\.(\w+)\}", web["jsonPath"])[1]]
        except (httpx.HTTPError, KeyError):
            return "Error"
        except ValueError:
            return "Successful" if self._lenient else self._judge(reply.text)
        return self._judge(result)

    def _judge(self, result):
        succeeds = _holds(self.spec["successCondition"], result)
        fails = _holds(self.spec["failureCondition"], result) if "failureCondition" in self.spec else not succeeds
        return "Failed" if fails else "Successful" if succeeds else "Inconclusive"


def _holds(condition, result):
    return result in [re.fullmatch(r'result == "(\w+)"', term)[1] for term in condition.split(" || ")]
