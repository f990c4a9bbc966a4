"""Which pages there are. A new one is a module with a `router`, a template, and a line here."""

from fastapi import FastAPI

from spangate.server.web import (
    agent,
    canary,
    changes,
    console,
    conversation,
    home,
    monitor,
    patterns,
    release,
    review,
    run,
    runs,
    signing_in,
)

# Each with its name and address in the menu, if it is there.
PAGES = [
    (home.router, ("Home", "/")),
    (runs.router, ("Runs", "/runs")),
    (changes.router, ("Changes", "/changes")),
    (patterns.router, ("Patterns", "/patterns")),
    (review.router, ("Review", "/review")),
    (console.router, ("SQL", "/sql")),
    (agent.router, None),
    (canary.router, None),
    (monitor.router, None),
    (release.router, None),
    (run.router, None),
    (conversation.router, None),
    (signing_in.router, None),
]


def add_to(app: FastAPI) -> None:
    app.state.menu = [entry for _, entry in PAGES if entry]
    for router, _ in PAGES:
        app.include_router(router)
