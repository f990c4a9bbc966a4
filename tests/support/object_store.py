"""SeaweedFS as the object store, and a link to it that a test can cut."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

import httpx

from tests.support.pipeline import eventually
from tests.support.programs import LOOPBACK, find, free_ports, started

BUCKET, KEY_ID, SECRET, REGION = "traces", "test-key-id", "test-secret-access-key", "us-east-1"


@contextmanager
def seaweedfs(folder):
    """Yields the port of its S3 API, once a bucket there takes objects."""
    services = ("master", "volume", "filer", "s3")
    ports = dict(zip([f"{s}.port{kind}" for s in services for kind in ("", ".grpc")], free_ports(8), strict=True))
    keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": keys, "actions": ["Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [find("weed"), "server", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"]
    command += [f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", f"-s3.ip.bind={LOOPBACK}", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += ["-master.raftHashicorp", "-master.electionTimeout=1s", *(f"-{k}={v}" for k, v in ports.items())]
    with started(command, folder / "weed.log", cwd=folder), httpx.Client(trust_env=False) as client:

        def takes_objects():
            with suppress(httpx.TransportError):
                filer = f"http://{LOOPBACK}:{ports['filer.port']}/buckets/{BUCKET}/ready"
                stored = client.put(filer, content=b"ready").is_success
                return stored and client.get(f"http://{LOOPBACK}:{ports['s3.port']}/healthz").is_success

        eventually(takes_objects)
        yield ports["s3.port"]


class Link:
    """Passes TCP on to a loopback port. `on_request` sees what a client sends, and may have the reply replaced."""

    def __init__(self, port):
        self._port, self._sockets, self._is_cut = port, set(), False
        self.on_request = lambda data: None
        self._flowing = threading.Event()
        self._flowing.set()
        self._listener = socket.create_server((LOOPBACK, 0))
        self.endpoint = f"http://{LOOPBACK}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def hang(self):
        """Requests are taken and not answered, until `restore`."""
        self._flowing.clear()
        self._is_cut = False

    def restore(self):
        self._is_cut = False
        self._flowing.set()

    def close(self):
        self.cut()
        self._flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        replacement = []
        with client, socket.create_connection((LOOPBACK, self._port)) as server, suppress(OSError):
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.add(each)
            threading.Thread(target=self._reply, args=[server, client, replacement], daemon=True).start()
            try:
                while not self._is_cut and (data := client.recv(1 << 16)):
                    self._flowing.wait()
                    replacement += filter(None, [self.on_request(data)])
                    server.sendall(data)
            finally:
                self._sockets -= {client, server}
                server.shutdown(socket.SHUT_RDWR)

    def _reply(self, server, client, replacement):
        with suppress(OSError):
            while (data := server.recv(1 << 16)) and not replacement:
                client.sendall(data)
            client.sendall(b"".join(replacement))
            client.shutdown(socket.SHUT_RDWR)
