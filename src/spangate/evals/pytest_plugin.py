"""The `spangate_eval` fixture. pytest loads this wherever spangate is installed, so the rest is imported on use."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("spangate").addoption(
        "--spangate-store", metavar="FOLDER", help="Keep the runs of spangate_eval here, and not in a temporary store."
    )


@pytest.fixture
def spangate_eval(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Any]:
    """Run tasks of a scenario set, and fail the test unless every run passes. Returns the report."""

    def run(
        scenarios: str | Path,
        agent: str | Callable[..., Any] | None = None,
        *,
        command: str | None = None,
        url: str | None = None,
        tasks: str | Sequence[str] = (),
        smoke: bool = False,
        trials: int | None = None,
        seed: int = 0,
        otlp_port: int = 0,
        span_wait: float = 6,
    ) -> dict[str, Any]:
        __tracebackhide__ = True
        from spangate.cli import pytest_fixture
        from spangate.errors import SpangateError
        from spangate.evals.runner import evaluation

        path = str(scenarios) if str(scenarios).startswith("builtin:") else request.path.parent / scenarios
        store = request.config.getoption("spangate_store") or tmp_path_factory.getbasetemp() / "spangate-data"
        ids = [tasks] if isinstance(tasks, str) else tasks
        options = evaluation.Options(jobs=2, otlp_port=otlp_port, span_wait=span_wait, every_run=True)
        try:
            found, failure = pytest_fixture.run(path, store, (agent, command, url), ids, smoke, trials, seed, options)
            report: dict[str, Any] = dict(found)
        except SpangateError as error:
            report, failure = {}, str(error)
        # A test of a few tasks leaves most of a contract unused.
        messages = [each["message"] for each in report.get("warnings", []) if "unused_" not in each["id"]]
        for warning in [*report.get("evaluation", {}).get("warnings", []), *messages]:
            warnings.warn(warning, stacklevel=2)
        if failure:
            pytest.fail(failure, pytrace=False)
        return report

    return run
