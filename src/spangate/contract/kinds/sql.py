"""`sql`: any query over `runs`, `steps` and `calls` that returns offending steps."""

from typing import Annotated

from pydantic import AfterValidator, RootModel

from spangate.contract import across_runs, mentions, syntax, unseen
from spangate.contract.expressions import columns_of, enclosed_query
from spangate.contract.kinds.kind import Kind
from spangate.contract.mentions import Mention
from spangate.core.duck import Parameters

# What a query need not return itself.
_DEFAULTS = {"step": "NULL", "violated": "true", "reason": "'The rule''s query returns this run.'"}
_BLIND = "'The rule''s query reads a value that was not recorded, or was redacted.'"
_PLACES = "thread, place, ended_place"
_EVALUATIONS = "evaluations AS MATERIALIZED (SELECT run_id, unnest(evaluation_results, recursive := true) FROM runs)"


def _returns_runs(query: str) -> str:
    if "run_id" not in columns_of(query):
        raise ValueError("should return run_id, and may return step, reason and violated")
    return query


class Sql(RootModel[Annotated[str, AfterValidator(_returns_runs)]], Kind):
    # Nothing is known of what the query looks for, so assume the most cautious case.
    rests_on_absence = True

    @property
    def has_user_sql(self) -> bool:
        return True

    def mentioned(self) -> list[Mention]:
        return list(mentions.in_sql(syntax.of_query(self.root)))

    def query(self, values: Parameters, compares_pseudonyms: bool = False) -> str:
        found = self._rows()
        if (blind := unseen.rows_for(self.root, compares_pseudonyms)) is None:
            return found
        if unseen.rests_on_mismatch(self.root):
            # In a query over one table, a row rests on nothing but its own step.
            other_step = "found.step <> blind.step" if unseen.reads_one_table(self.root) else "false"
            found = f"""
                SELECT * FROM ({found}) AS found
                ANTI JOIN ({blind}) AS blind ON found.run_id = blind.run_id AND ({other_step}) IS NOT true
            """
        return f"""
            {found}
            UNION ALL
            SELECT run_id, step, NULL, {_BLIND}
            FROM ({blind})
        """

    def _rows(self) -> str:
        columns = columns_of(self.root)
        selected = (f"{name if name in columns else default} AS {name}" for name, default in _DEFAULTS.items())
        return f"SELECT run_id, {', '.join(selected)} FROM {enclosed_query(self.root)}"


class RunSql(Sql):
    """With `scope: run`, the query sees one run at a time."""

    def _rows(self) -> str:
        return _for_each_thread(super()._rows(), "(SELECT *, run_id AS thread FROM runs)", "run_steps", "run_calls")


class ConversationSql(Sql):
    """With `scope: conversation`, the query sees one whole conversation at a time."""

    @property
    def looks_back(self) -> bool:
        return True

    @property
    def looks_ahead(self) -> bool:
        return not across_runs.only_grows(self.root)

    def query(self, values: Parameters, compares_pseudonyms: bool = False) -> str:
        runs = "(SELECT related_runs.*, thread FROM related_runs JOIN threads USING (run_id))"
        found = _for_each_thread(self._rows(), runs, "conversation_steps", "conversation_calls")
        after_gaps = (
            "SELECT run_id, NULL, NULL, 'The rule''s query cannot see all of the conversation.' FROM after_gaps"
        )
        if (blind := unseen.rows_for(self.root, compares_pseudonyms)) is None:
            return f"{found} UNION ALL {after_gaps}"
        # What is unseen in one run may be what the query needs to judge another.
        unseeing = f"""
            SELECT run_id FROM threads WHERE thread IN (
                SELECT thread FROM threads SEMI JOIN (
                    WITH runs AS (FROM related_runs), steps AS (FROM known_steps), {_EVALUATIONS} FROM ({blind})
                ) USING (run_id)
            )
        """
        if self.looks_ahead or unseen.rests_on_mismatch(self.root):
            found = f"SELECT * FROM ({found}) ANTI JOIN ({unseeing}) USING (run_id)"
        return f"{found} UNION ALL {after_gaps} UNION ALL SELECT run_id, NULL, NULL, {_BLIND} FROM ({unseeing})"


SCOPED = {"run": RunSql, "conversation": ConversationSql}


def _for_each_thread(query: str, runs: str, steps: str, calls: str) -> str:
    """DuckDB makes one query of this. It fails to plan some subqueries unless the tables are materialized."""
    return f"""
        SELECT found.* FROM (SELECT DISTINCT thread AS one_thread FROM {runs}), LATERAL (
            WITH runs AS MATERIALIZED (SELECT * EXCLUDE (thread) FROM {runs} WHERE thread = one_thread),
            steps AS MATERIALIZED (SELECT * EXCLUDE ({_PLACES}) FROM {steps} WHERE thread = one_thread),
            calls AS MATERIALIZED (SELECT * EXCLUDE ({_PLACES}) FROM {calls} WHERE thread = one_thread),
            {_EVALUATIONS}
            {query}
        ) AS found
    """
