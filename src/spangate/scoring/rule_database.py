"""A pool of sandboxes with the macros, functions and views that rules read. Opening one takes longer than most checks.

A borrower has a whole database to itself, so a rule that is slow or runs out of memory affects no other thread.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from duckdb.func import FunctionNullHandling, PythonUDFType

from spangate.contract.kinds import functions
from spangate.contract.kinds.approval_uses import EVENT, overdrawn
from spangate.contract.kinds.grounded import first_places
from spangate.contract.kinds.tokens import Pseudonym, has_token
from spangate.contract.kinds.valid_arguments import schema_problem
from spangate.core import duck
from spangate.store.schemas import RUNS, STEPS

_MOST_IDLE = 8
# A query then runs on its caller's thread alone, which is faster for few steps, and an idle database has no threads.
_NO_WORKERS = "SET threads = 1"
_STEPS_FOR_WORKERS = 50_000


def define_functions(db: duck.Connection, pseudonym: Pseudonym) -> None:
    db.create_function("schema_problem", schema_problem, ["VARCHAR"] * 3, "VARCHAR")
    db.create_function("has_token", has_token, ["VARCHAR"] * 3, "BOOLEAN")
    db.create_function(
        "first_places",
        lambda leaves, needles, places, texts: first_places(pseudonym, leaves, needles, places, texts),
        ["VARCHAR[]", "VARCHAR[]", "BIGINT[]", "VARCHAR[]"],
        "BIGINT[]",
        type=PythonUDFType.ARROW,
    )
    db.create_function(
        "overdrawn", overdrawn, [f"{EVENT}[]", "BIGINT", "DOUBLE"], "BOOLEAN[]", type=PythonUDFType.ARROW
    )
    db.execute(functions.macros())


class _Database:
    def __init__(self) -> None:
        # The function holds this list, not `self`: a cycle through DuckDB could never be collected.
        self.pseudonyms: list[Pseudonym] = []
        current, self.db = self.pseudonyms, duck.sandbox(adjustable=["threads"])
        self.db.execute(_NO_WORKERS)
        self.db.create_function(
            "pseudonym",
            lambda text: text and current[0](text),
            ["VARCHAR"],
            "VARCHAR",
            null_handling=FunctionNullHandling.SPECIAL,
        )
        define_functions(self.db, lambda text: current[0](text))
        # A view finds its tables by name when it is read, so these serve whatever a borrower registers.
        with self.db.cursor() as session:
            for name, schema in (("runs", RUNS), ("steps", STEPS), ("attempts", STEPS)):
                session.register(name, schema.empty_table())
            session.execute(duck.load(__package__, "prepare.sql"))


_idle: deque[_Database] = deque(maxlen=_MOST_IDLE)


@contextmanager
def session(pseudonym: Pseudonym = lambda _: None, steps: int = 0) -> Iterator[duck.Connection]:
    """What the borrower registers, and its TEMP objects, end with the session. It must create nothing else."""
    try:
        database = _idle.pop()
    except IndexError:
        database = _Database()
    database.pseudonyms.append(pseudonym)
    with database.db.cursor() as db:
        if has_workers := steps >= _STEPS_FOR_WORKERS:
            db.execute("RESET threads")
        yield db
        if has_workers:
            db.execute(_NO_WORKERS)
    # After an error the database is dropped instead, since DuckDB may have invalidated it.
    database.pseudonyms.clear()
    _idle.append(database)
