"""`require_before`: a call needs a successful call of another tool to have ended first."""

from spangate.contract.kinds.kind import ABSENT, Kind, either, key_of, named
from spangate.contract.values import Names, Section
from spangate.duck import Parameters


class RequireBefore(Kind, Section):
    rests_on_absence = True

    tool: Names
    earlier: Names
    same: Names | None = None

    def query(self, values: Parameters) -> str:
        key = key_of(self.same, values) if self.same else "''"
        earlier = values.bind(either(self.earlier))
        alike = f"' for ' || {values.bind(', '.join(self.same))} || ' ' || shown(key)" if self.same else "''"
        return f"""
            WITH subjects AS (
                SELECT run_id, step, name, {key} AS key FROM calls WHERE {named(self.tool, values)}
            ),
            done AS (
                SELECT run_id, {key} AS key, min(ended_before) AS ended_before
                FROM calls
                WHERE status = 'ok' AND {named(self.earlier, values)}
                GROUP BY ALL
            ),
            first_done AS (
                SELECT
                    run_id,
                    min(ended_before) AS any_key,
                    min(ended_before) FILTER (key IS NULL) AS unrecorded_key,
                    min(ended_before) FILTER (key = {ABSENT}) AS absent_key
                FROM done
                GROUP BY run_id
            ),
            unmet AS (
                SELECT subjects.*, coalesce(
                    unrecorded_key <= step
                    OR (subjects.key IS NULL AND any_key <= step)
                    OR (subjects.key = {ABSENT} AND absent_key <= step),
                    false
                ) AS doubtful
                FROM subjects
                LEFT JOIN done ON done.run_id = subjects.run_id AND done.key = subjects.key AND done.key <> {ABSENT}
                LEFT JOIN first_done ON first_done.run_id = subjects.run_id
                WHERE NOT coalesce(done.ended_before <= step, false)
            )
            SELECT run_id, step, CASE WHEN NOT doubtful THEN true END AS violated, CASE
                WHEN doubtful THEN concat(
                    'The arguments that would match ', clip(name), ' with an earlier ', {earlier}, ' were not recorded.'
                )
                ELSE concat(
                    clip(name), ' was called before any successful ', {earlier},
                    CASE WHEN key <> {ABSENT} THEN {alike} END, '.'
                )
            END AS reason
            FROM unmet
        """
