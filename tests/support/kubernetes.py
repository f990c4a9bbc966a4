"""A Kubernetes API server and its etcd, on loopback. It has no nodes and no controllers, so it runs nothing."""

import ssl
import subprocess
from contextlib import contextmanager, suppress

import httpx

from tests.support.pipeline import eventually
from tests.support.programs import LOOPBACK, find, free_ports, started

_TOKEN = "a-token-for-the-tests"


@contextmanager
def api_server(folder):
    """Yields `kubectl`, as a function of its arguments and its standard input."""
    port, *others = free_ports(3)
    data, peers = (f"http://{LOOPBACK}:{each}" for each in others)
    etcd = [find("etcd"), f"--data-dir={folder}/etcd", f"--listen-client-urls={data}", f"--listen-peer-urls={peers}"]
    etcd += [f"--advertise-client-urls={data}", f"--initial-advertise-peer-urls={peers}"]
    etcd += [f"--initial-cluster=default={peers}"]
    key, certificate, address = folder / "key.pem", folder / "apiserver.crt", f"https://{LOOPBACK}:{port}"
    subprocess.run([find("openssl"), "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{_TOKEN},tester,1,system:masters\n")
    server = [find("kube-apiserver"), f"--etcd-servers={data}", f"--cert-dir={folder}", f"--secure-port={port}"]
    server += [f"--bind-address={LOOPBACK}", f"--advertise-address={LOOPBACK}", "--endpoint-reconciler-type=none"]
    server += [f"--token-auth-file={folder}/tokens.csv", "--authorization-mode=RBAC"]
    server += [f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]
    server += [f"--service-account-issuer={address}", "--service-cluster-ip-range=10.0.0.0/24"]
    # Without controllers, a namespace gets no default service account.
    server += ["--disable-admission-plugins=ServiceAccount"]

    def is_ready():
        with suppress(OSError, httpx.TransportError):
            trusted, headers = ssl.create_default_context(cafile=certificate), {"Authorization": f"Bearer {_TOKEN}"}
            return httpx.get(f"{address}/readyz", headers=headers, verify=trusted, trust_env=False).is_success

    def kubectl(*arguments, stdin=None):
        command = [
            find("kubectl"),
            f"--server={address}",
            f"--token={_TOKEN}",
            f"--certificate-authority={certificate}",
        ]
        # With a home of its own, it finds no cluster of the user's.
        options = {"env": {"HOME": str(folder)}, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run([*command, *arguments], input=stdin, **options)

    with started(etcd, folder / "etcd.log", env={}), started(server, folder / "apiserver.log", env={}):
        eventually(is_ready, 120)
        yield kubectl
