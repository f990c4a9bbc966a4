"""The shipped hooks, called in the order of Flagger's scheduler."""

from contextlib import contextmanager
from string import Template

import httpx

from tests.support.deployment import DEPLOY, IN_CLUSTER, TOKEN_VARIABLES, documents, free_port

_TIMEOUT_S = 10


class Rollout:
    def __init__(self, server, client, name, checksum, release, baseline="stable"):
        text = Template((DEPLOY / "flagger/canary.yaml").read_text())
        (canary,) = documents(text.substitute(TOKEN_VARIABLES, RELEASE=release, BASELINE=baseline))
        self.analysis = canary["spec"]["analysis"]
        self.hooks = {hook["type"]: hook for hook in self.analysis["webhooks"]}
        self.server, self._address = server, server.http
        self._client, self._payload = client, {"name": name, "namespace": "prod", "checksum": checksum}
        self.phase, self.weight, self.failed_checks = "Progressing", 0, 0

    @contextmanager
    def outage(self):
        self._address = f"http://127.0.0.1:{free_port()}"
        yield
        self._address = self.server.http

    def tick(self, times=1):
        for _ in range(times):
            if self.phase in ("Progressing", "WaitingPromotion"):
                self._analyse()
            elif self.phase == "Promoting":
                self.phase = "Finalising"
            elif self.phase == "Finalising":
                self._end("Succeeded")
        return self.phase

    def passes(self, kind):
        hook = self.hooks[kind]
        phase = self.phase if kind in ("rollback", "post-rollout") else "Progressing"
        payload = self._payload | {"phase": phase, "metadata": hook["metadata"]}
        for _ in range(1 + hook.get("retries", 0)):
            try:
                reply = self._client.post(
                    hook["url"].replace(IN_CLUSTER, self._address), json=payload, timeout=_TIMEOUT_S
                )
            except httpx.TransportError:
                continue
            if not reply.is_server_error:
                return reply.status_code <= 202
        return False

    def _analyse(self):
        if self.passes("rollback") or self.failed_checks >= self.analysis["threshold"]:
            self._end("Failed")
        elif not self.passes("rollout" if self.weight else "pre-rollout"):
            self.failed_checks += 1
        elif self.phase == "Progressing" and not self.passes("confirm-traffic-increase"):
            return
        elif self.weight < self.analysis["maxWeight"]:
            self.weight += self.analysis["stepWeight"]
        else:
            self.phase = "Promoting" if self.passes("confirm-promotion") else "WaitingPromotion"

    def _end(self, phase):
        self.phase = phase
        self.passes("post-rollout")
