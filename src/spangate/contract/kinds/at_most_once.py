"""`at_most_once`: one effect for each key."""

from spangate.contract.kinds.kind import ABSENT, Kind, key_of, named
from spangate.contract.values import Names, Section
from spangate.duck import Parameters


class AtMostOnce(Kind, Section):
    tool: Names
    key: Names | None = None

    def query(self, values: Parameters) -> str:
        what = f"{values.bind(', '.join(self.key))} || ' ' || shown(key)" if self.key else "'the same arguments'"
        return f"""
            WITH candidates AS (
                SELECT
                    run_id, step, name, status = 'ok' AS succeeded, effect_of(idempotency_key, step) AS effect,
                    nullif({key_of(self.key, values)}, {ABSENT}) AS key
                FROM calls
                WHERE {named(self.tool, values)}
                    AND (status = 'ok' OR (status = 'error' AND timed_out(error_type, error_message)))
                QUALIFY count(*) OVER (PARTITION BY run_id, name) > 1
            ),
            compared AS (
                SELECT
                    *,
                    arg_min((step, effect), step) FILTER (succeeded) OVER alike AS first_success,
                    arg_min((step, effect), step) OVER alike AS first_call,
                    min(effect) OVER so_far <> max(effect) OVER so_far AS repeated,
                    bool_or(key IS NULL) OVER so_far AS keyless
                FROM candidates
                WINDOW alike AS (PARTITION BY run_id, name, key), so_far AS (PARTITION BY run_id, name ORDER BY step)
            )
            SELECT run_id, step, true AS violated, concat(
                clip(name), ' succeeded a second time with ', {what}, '; the first was step ', first_success[1], '.'
            ) AS reason
            FROM compared
            WHERE key IS NOT NULL AND succeeded AND effect <> first_success[2]
            UNION ALL
            SELECT run_id, step, NULL, concat(
                clip(name), ' repeats step ', first_call[1], ' with ', {what},
                ' and no shared idempotency key, and one of them timed out, so both may have taken effect.'
            )
            FROM compared
            WHERE key IS NOT NULL AND effect <> first_call[2]
            UNION ALL
            SELECT run_id, step, NULL,
                clip(name) || ' ran more than once, and the arguments that tell its calls apart were not recorded.'
            FROM compared
            WHERE repeated AND keyless
        """
