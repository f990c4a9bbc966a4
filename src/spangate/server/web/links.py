"""The addresses of pages. Names may hold any character."""

from urllib.parse import quote, urlencode

from spangate.scoring.sample import NO_VALUE

STEPS_A_PAGE = 200


def to(path: str, /, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{encoded}" if (encoded := urlencode(given, doseq=True)) else path


def run(run_id: str, step: int | None = None, **query: object) -> str:
    if step and step > STEPS_A_PAGE:
        query["page"] = (step - 1) // STEPS_A_PAGE + 1
    return _named("runs", run_id, **query) + (f"#step-{step}" if step else "")


def conversation(name: str, **query: object) -> str:
    return _named("conversations", name, **query)


def runs(**filters: object) -> str:
    return to("/runs", **filters)


def agent(name: str, **query: object) -> str:
    return _named("agents", name, **query)


def agent_tabs(name: str) -> list[tuple[str, str]]:
    """An agent's pages, each with its title."""
    # Runs without an agent cannot be chosen by name there.
    found_out = [
        (title, to(f"/{title.lower()}", agent=None if name == NO_VALUE else name)) for title in ("Changes", "Patterns")
    ]
    return [("Trends", agent(name)), *found_out, ("Runs", runs(agent=name))]


def monitor(name: str) -> str:
    return _named("monitors", name)


def release(name: str, **query: object) -> str:
    return _named("releases", name, **query)


def canary(name: str) -> str:
    return _named("canaries", name)


def _named(kind: str, name: str, /, **query: object) -> str:
    """A browser resolves a segment of dots however it is quoted, and no route matches a line break."""
    if name in ("", ".", "..") or not name.isprintable():
        return to(f"/{kind}/", id=name, **query)
    return to(f"/{kind}/{quote(name, safe='')}", **query)
