"""`require_before`: a call needs a successful call of another tool to have ended first."""

from spangate.contract import mentions
from spangate.contract.kinds.kind import ABSENT, Scoped, either, key_of, named
from spangate.contract.mentions import Mention
from spangate.contract.values import Names
from spangate.core.duck import Parameters


class RequireBefore(Scoped):
    rests_on_absence = True

    tool: Names
    earlier: Names
    same: Names | None = None

    def mentioned(self) -> list[Mention]:
        matched = [mentions.Field(tuple(self.earlier), "arguments", path) for path in self.same or ()]
        return [*super().mentioned(), *mentions.tools(self.earlier, "supporting"), *matched]

    def query(self, values: Parameters) -> str:
        earlier = values.bind(either(self.earlier))
        return f"""
            {unmet(self.calls, named(self.tool, values), named(self.earlier, values), self.same, values)}
            SELECT run_id, step, CASE WHEN NOT doubtful THEN true END AS violated, CASE
                WHEN doubtful THEN concat(
                    'The arguments that would match ', clip(name), ' with an earlier ', {earlier}, ' were not recorded.'
                )
                ELSE concat(clip(name), ' was called before any successful ', {earlier}, about, '.')
            END AS reason
            FROM unmet
        """


def unmet(calls: str, subject: str, needed: str, same: list[str] | None, values: Parameters) -> str:
    """A WITH clause for `unmet`: the subjects before which no needed call with equal `same` arguments succeeded."""
    key = key_of(same, values) if same else "''"
    about = (
        f"' for ' || {values.bind(', '.join(same))} || ' ' || shown(nullif(subjects.key, {ABSENT}))" if same else "''"
    )
    return f"""
        WITH subjects AS (
            SELECT thread, place, run_id, step, name, {key} AS key FROM {calls} WHERE {subject}
        ),
        done AS (
            SELECT thread, {key} AS key, min(ended_place) AS ended_place
            FROM {calls}
            WHERE status = 'ok' AND {needed}
            GROUP BY ALL
        ),
        first_done AS (
            SELECT
                thread,
                min(ended_place) AS any_key,
                min(ended_place) FILTER (key IS NULL) AS unrecorded_key,
                min(ended_place) FILTER (key = {ABSENT}) AS absent_key
            FROM done
            GROUP BY thread
        ),
        unmet AS (
            SELECT subjects.*, {about} AS about, coalesce(
                unrecorded_key <= place
                OR (subjects.key IS NULL AND any_key <= place)
                OR (subjects.key = {ABSENT} AND absent_key <= place),
                false
            ) AS doubtful
            FROM subjects
            LEFT JOIN done ON done.thread = subjects.thread AND done.key = subjects.key AND done.key <> {ABSENT}
            LEFT JOIN first_done ON first_done.thread = subjects.thread
            WHERE NOT coalesce(done.ended_place <= place, false)
        )
    """
