"""Rows from PostgreSQL."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from spangate.contract.checks import SQL_TOKEN, Postgres, StateCheck
from spangate.verify.source import ROW_LIMIT, Keys, Reader, Row, SourceError, UnreachableError, named, secret


@contextmanager
def reader(source: Postgres, check: StateCheck, folder: Path) -> Iterator[Reader]:
    try:
        import psycopg
    except ImportError:
        raise UnreachableError("PostgreSQL checks need psycopg; install spangate[postgres]") from None

    names, timeout_ms = source.keys, math.ceil(check.timeout * 1000)
    query = SQL_TOKEN.sub(lambda token: f"${names.index(token['key']) + 1}" if token["key"] else token[0], source.query)
    try:
        db = psycopg.connect(
            secret(source.dsn_env),
            connect_timeout=math.ceil(check.timeout),
            tcp_user_timeout=timeout_ms,
            keepalives_idle=math.ceil(check.timeout),
            prepare_threshold=None,
        )
    except (psycopg.Error, UnicodeError):
        # libpq's message can quote any part of the connection string.
        raise UnreachableError(f"cannot connect with ${source.dsn_env}; try it with psql to see why") from None

    def read(keys: Keys) -> list[Row]:
        try:
            db.execute("SELECT set_config('statement_timeout', %s, true)", [str(timeout_ms)])
            # A cursor takes only one query: no second statement that ends the transaction, and no COPY.
            with psycopg.RawServerCursor(db, "spangate") as cursor:
                cursor.execute(query, [keys[name] for name in names])
                return named([column.name for column in cursor.description or ()], cursor.fetchmany(ROW_LIMIT))
        except psycopg.Error as error:
            if db.closed:
                raise UnreachableError("the connection to PostgreSQL was lost") from None
            raise SourceError(f"PostgreSQL: {error.diag.message_primary or type(error).__name__}") from None
        finally:
            with suppress(psycopg.Error):
                db.rollback()

    with closing(db):
        db.read_only = True
        yield read
