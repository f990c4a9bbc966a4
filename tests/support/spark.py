"""A standalone Spark master with two small workers."""

import os
import signal
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support.pipeline import eventually
from tests.support.programs import LOOPBACK, free_ports, started

_SMALL_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
ENVIRONMENT = {"SPARK_LOCAL_IP": LOOPBACK, "SPARK_LOCAL_HOSTNAME": LOOPBACK, "PYSPARK_PYTHON": sys.executable}
PROPERTIES = {
    "spark.driver.host": LOOPBACK,
    "spark.driver.bindAddress": LOOPBACK,
    "spark.driver.memory": "512m",
    "spark.executor.memory": "512m",
    "spark.driver.extraJavaOptions": _SMALL_JVM,
    "spark.executor.extraJavaOptions": _SMALL_JVM,
}


@dataclass
class Cluster:
    master: str
    workers: list
    folder: Path

    def kill_worker(self, number):
        """With its executors, as when its machine is lost."""
        with suppress(ProcessLookupError):
            os.killpg(self.workers[number].pid, signal.SIGKILL)

    def executor_log(self, number):
        return "".join(path.read_text() for path in (self.folder / f"worker-{number}").glob("*/*/stderr"))


@contextmanager
def cluster(folder):
    home = Path(pytest.importorskip("pyspark").__file__).parent
    port, *pages = free_ports(4)
    master = f"spark://{LOOPBACK}:{port}"
    own = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "SPANGATE_"))}
    own |= ENVIRONMENT | {"SPARK_HOME": str(home), "SPARK_DAEMON_MEMORY": "256m", "SPARK_LOCAL_DIRS": str(folder)}
    own["SPARK_DAEMON_JAVA_OPTS"] = f"{_SMALL_JVM} -Dspark.master.rest.enabled=false"
    with ExitStack() as stack, httpx.Client(trust_env=False) as client:

        def daemon(name, page, *options):
            command = [home / "bin" / "spark-class", f"org.apache.spark.deploy.{name}", "--host", LOOPBACK]
            command += ["--webui-port", str(page), *options]
            return stack.enter_context(started(command, folder / f"{page}.log", env=own, start_new_session=True))

        def registered():
            with suppress(httpx.TransportError, ValueError):
                return client.get(f"http://{LOOPBACK}:{pages[0]}/json/").json()["aliveworkers"] == 2

        daemon("master.Master", pages[0], "--port", str(port))
        running = Cluster(master, [], folder)
        for number, page in enumerate(pages[1:]):
            size = ("--cores", "1", "--memory", "512m", "--work-dir", folder / f"worker-{number}")
            running.workers.append(daemon("worker.Worker", page, *size, master))
            stack.callback(running.kill_worker, number)
        eventually(registered, 180)
        yield running
