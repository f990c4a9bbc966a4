"""`at_most_once`: one effect for each key."""

from spangate.contract.kinds.kind import ABSENT, Scoped, StepNames, key_of, named
from spangate.contract.values import Names
from spangate.core.duck import Parameters


class AtMostOnce(Scoped):
    category = "recovery"

    tool: Names
    key: Names | None = None

    def may_find(self, names: StepNames) -> bool:
        return names.count(self.tool) > 1

    def query(self, values: Parameters) -> str:
        what = f"{values.bind(', '.join(self.key))} || ' ' || shown(key)" if self.key else "'the same arguments'"
        return f"""
            WITH candidates AS (
                SELECT *, nullif({key_of(self.key, values)}, {ABSENT}) AS key, len(split(key, '"')) AS quotes
                FROM (
                    SELECT
                        thread, place, run_id, step, name, arguments, status = 'ok' AS succeeded,
                        effect_of(idempotency_key, place) AS effect
                    FROM {self.calls}
                    WHERE {named(self.tool, values)}
                        AND (status = 'ok' OR (status = 'error' AND timed_out(error_type, error_message)))
                    QUALIFY count(*) OVER (PARTITION BY thread, name) > 1
                )
            ),
            compared AS (
                SELECT
                    *,
                    arg_min({{run_id: run_id, step: step, effect: effect}}, place)
                        FILTER (succeeded) OVER alike AS success,
                    arg_min({{run_id: run_id, step: step, effect: effect}}, place) OVER alike AS opener,
                    min(effect) OVER (alike ORDER BY place) <> max(effect) OVER (alike ORDER BY place) AS repeats_key,
                    min(effect) FILTER (succeeded) OVER (alike ORDER BY place)
                        <> max(effect) FILTER (succeeded) OVER (alike ORDER BY place) AS repeats_success,
                    min(effect) OVER similar_so_far <> max(effect) OVER similar_so_far
                        AND min(quotes) OVER similar_so_far <> max(quotes) OVER similar_so_far AS repeats_retyped,
                    min(effect) OVER so_far <> max(effect) OVER so_far AS repeats_tool,
                    bool_or(key IS NULL) OVER so_far AS keyless
                FROM candidates
                WINDOW
                    alike AS (PARTITION BY thread, name, key),
                    similar_so_far AS (PARTITION BY thread, name, untyped(key) ORDER BY place),
                    so_far AS (PARTITION BY thread, name ORDER BY place)
            )
            SELECT run_id, step, true AS violated, concat(
                clip(name), ' succeeded a second time with ', {what}, '; the first was ', cited(success, run_id), '.'
            ) AS reason
            FROM compared
            WHERE key IS NOT NULL AND succeeded AND repeats_success
            UNION ALL
            SELECT run_id, step, NULL, concat(
                clip(name), ' repeats ', cited(opener, run_id), ' with ', {what},
                ' and no shared idempotency key, and one of them timed out, so both may have taken effect.'
            )
            FROM compared
            WHERE key IS NOT NULL AND repeats_key
            UNION ALL
            SELECT run_id, step, NULL, concat(
                clip(name), ' ran again with ', {what}, ', but for a value that is text in only one of the calls.'
            )
            FROM compared
            WHERE key IS NOT NULL AND repeats_retyped AND NOT repeats_key
            UNION ALL
            SELECT run_id, step, NULL,
                clip(name) || ' ran more than once, and the arguments that tell its calls apart were not recorded.'
            FROM compared
            WHERE repeats_tool AND keyless
        """
