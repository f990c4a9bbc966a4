"""`at_most_once`: one effect for each key."""

from spangate.contract.kinds.kind import ABSENT, Scoped, StepNames, key_of, named
from spangate.contract.values import Names
from spangate.core.duck import Parameters


class AtMostOnce(Scoped):
    category = "recovery"

    tool: Names
    key: Names | None = None

    def may_find(self, names: StepNames) -> bool:
        return super().may_find(names) if self.looks_back else names.any_repeated(self.tool)

    def query(self, values: Parameters) -> str:
        what = f"{values.bind(', '.join(self.key))} || ' ' || shown(key)" if self.key else "'the same arguments'"
        may_take_effect = f"""
            {named(self.tool, values)}
            AND (status = 'ok' OR (status = 'error' AND timed_out(error_type, error_message)))
        """
        unseen = self.after_gaps(
            f"(FROM {self.calls} WHERE {may_take_effect})", "true", "clip(name) || ' may have run before.'"
        )
        return f"""
            WITH candidates AS (
                SELECT * EXCLUDE (arguments), nullif({key_of(self.key, values)}, {ABSENT}) AS key
                FROM (
                    SELECT
                        thread, place, run_id, step, name, arguments, status = 'ok' AS succeeded,
                        effect_of(idempotency_key, place) AS effect
                    FROM {self.calls}
                    WHERE {may_take_effect}
                    QUALIFY count(*) OVER (PARTITION BY thread, name) > 1
                )
            ),
            compared AS (
                SELECT
                    run_id, step, succeeded, key, clip(name) AS tool, {what} AS what,
                    arg_min({{run_id: run_id, step: step}}, place) OVER alike AS opener,
                    arg_min({{run_id: run_id, step: step}}, place) FILTER (succeeded) OVER alike AS success,
                    min(effect) OVER alike <> max(effect) OVER alike AS repeats_key,
                    min(success_effect) OVER alike <> max(success_effect) OVER alike AS repeats_success,
                    min(effect) OVER loosely_alike <> max(effect) OVER loosely_alike
                        AND min(quotes) OVER loosely_alike <> max(quotes) OVER loosely_alike AS repeats_retyped,
                    min(effect) OVER so_far <> max(effect) OVER so_far AND bool_or(key IS NULL) OVER so_far AS keyless
                FROM (
                    SELECT *, untyped(key) AS loose_key, len(split(key, '"')) AS quotes,
                        CASE WHEN succeeded THEN effect END AS success_effect
                    FROM candidates
                )
                WINDOW
                    alike AS (PARTITION BY thread, name, key ORDER BY place),
                    loosely_alike AS (PARTITION BY thread, name, loose_key ORDER BY place),
                    so_far AS (PARTITION BY thread, name ORDER BY place)
            ),
            repeats AS (
                SELECT run_id, step, tool, unnest([true, NULL, NULL]) AS violated, unnest([
                    CASE WHEN key IS NOT NULL AND succeeded AND repeats_success THEN concat(
                        ' succeeded a second time with ', what, '; the first was ', cited(success, run_id), '.'
                    ) END,
                    CASE WHEN key IS NULL THEN NULL WHEN repeats_key THEN concat(
                        ' repeats ', cited(opener, run_id), ' with ', what,
                        ' and no shared idempotency key, and one of them timed out, so both may have taken effect.'
                    ) WHEN repeats_retyped THEN concat(
                        ' ran again with ', what, ', but for a value that is text in only one of the calls.'
                    ) END,
                    CASE WHEN keyless
                        THEN ' ran more than once, and the arguments that tell its calls apart were not recorded.'
                    END
                ]) AS problem
                FROM compared
            )
            SELECT run_id, step, violated, concat(tool, problem) AS reason FROM repeats WHERE problem IS NOT NULL
            {unseen}
        """
