"""How Argo Rollouts judges a web metric, as far as the shipped templates use it. It has no clock."""

import re
from collections import Counter

import httpx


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

    def _ends_with(self, phase, times):
        return self._taken[-times:] == [phase] * times

    def _measurement(self, base):
        web = self.spec["provider"]["web"]
        url = base + httpx.URL(web["url"]).path if base else web["url"]
        headers = {header["key"]: header["value"] for header in web["headers"]}
        try:
            reply = self._client.request(web.get("method", "GET"), url, headers=headers, json=web.get("jsonBody"))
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
