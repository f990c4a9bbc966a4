"""`require_before`: a call needs a successful call of another tool to have ended first."""

from collections.abc import Iterable, Mapping, Sequence

from spangate.contract import mentions
from spangate.contract.kinds.kind import ABSENT, Scoped, either, key_of, named, value_at
from spangate.contract.mentions import Mention
from spangate.contract.values import Duration, Names, NamesOrMapping, duration_text
from spangate.core.duck import Parameters

# The arguments that two calls must share. A mapping goes from the subject's name for each to the other call's.
Same = Sequence[str] | Mapping[str, str] | None
# Ends a sentence about the arguments of a doubtful row of `unmet`.
WHY_DOUBTFUL = "if(misnamed, ' seem to have other names than the rule gives.', ' were not recorded.')"


class RequireBefore(Scoped):
    rests_on_absence = True

    tool: Names
    earlier: Names
    same: NamesOrMapping | None = None
    within: Duration | None = None

    def mentioned(self) -> list[Mention]:
        found = [*mentions.tools(self.tool, "subject")]
        pairs = _pairs(self.same)
        found += [
            mentions.Field(tuple(self.tool), "arguments", own, tuple(pairs), counterparts=(other,))
            for own, other in pairs.items()
        ]
        found += mentions.tools(self.earlier, "supporting")
        found += [
            mentions.Field(tuple(self.earlier), "arguments", other, counterparts=(own,)) for own, other in pairs.items()
        ]
        return found

    def query(self, values: Parameters) -> str:
        earlier = values.bind(either(self.earlier))
        sides = self.calls, named(self.tool, values), named(self.earlier, values), self.same
        if self.within is not None:
            recently = values.bind(f" in the {duration_text(self.within)} before it")
            return f"""
                {_unmet_recently(*sides, self.within, values)}
                SELECT run_id, step, CASE WHEN NOT doubtful THEN true END AS violated, concat(
                    clip(name), if(doubtful, ' may have had', ' had'), ' no successful ', {earlier}, about, {recently},
                    CASE
                        WHEN misnamed THEN ': the arguments seem to have other names than the rule gives'
                        WHEN doubtful THEN ': the arguments or the exact times were not recorded'
                    END, '.'
                ) AS reason
                FROM unmet
            """
        return f"""
            {unmet(*sides, values)}
            SELECT run_id, step, CASE WHEN NOT doubtful THEN true END AS violated, CASE
                WHEN doubtful THEN concat(
                    'The arguments that would match ', clip(name), ' with an earlier ', {earlier}, {WHY_DOUBTFUL}
                )
                ELSE concat(clip(name), ' was called before any successful ', {earlier}, about, '.')
            END AS reason
            FROM unmet
        """


def unmet(calls: str, subject: str, needed: str, same: Same, values: Parameters) -> str:
    """A WITH clause for `unmet`: the subjects before which no needed call with equal `same` arguments succeeded."""
    key, needed_key, about = _keys(same, values)
    return f"""
        WITH subjects AS (
            SELECT thread, place, run_id, step, name, {key} AS key FROM {calls} WHERE {subject}
        ),
        done AS (
            SELECT thread, {needed_key} AS key, min(ended_place) AS ended_place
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
        unpaired AS (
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
        ),
        {_unless_misnamed(calls, needed, same, values)}
    """


def _unmet_recently(calls: str, subject: str, needed: str, same: Same, within: float, values: Parameters) -> str:
    """As `unmet`, where the needed call must have ended at most `within` seconds before the subject started."""
    key, needed_key, about = _keys(same, values)
    limit = values.bind(within)
    return f"""
        WITH subjects AS (
            SELECT
                thread, place, run_id, step, name, {key} AS key, epoch_us(start_time) AS earliest,
                latest_start(source, start_time, end_time) AS latest
            FROM {calls} WHERE {subject}
        ),
        -- The most recent end so far, at its earliest and at its latest.
        done AS (
            SELECT
                thread, bucket, ended_place, max(earliest_end(source, start_time, end_time)) OVER so_far AS earliest,
                max(coalesce(epoch_us(end_time)::DOUBLE, 'inf'::DOUBLE)) OVER so_far AS latest
            FROM (SELECT *, unnest(buckets_of({needed_key})) AS bucket FROM {calls} WHERE status = 'ok' AND {needed})
            WINDOW so_far AS (PARTITION BY thread, bucket ORDER BY ended_place)
        ),
        unpaired AS (
            SELECT subjects.thread, place, run_id, step, name, {about} AS about, bool_or(
                done.ended_place IS NOT NULL AND coalesce((subjects.earliest - done.latest) / 1e6 <= {limit}, true)
            ) AS doubtful
            FROM (SELECT *, unnest(buckets_matching(key)) AS bucket FROM subjects) AS subjects
            ASOF LEFT JOIN done
                ON done.thread = subjects.thread AND done.bucket = subjects.bucket
                AND subjects.place >= done.ended_place
            GROUP BY subjects.thread, place, run_id, step, name, subjects.key
            HAVING bool_or(
                subjects.bucket = 'is ' || nullif(subjects.key, {ABSENT})
                AND (subjects.latest - done.earliest) / 1e6 <= {limit}
            ) IS NOT true
        ),
        {_unless_misnamed(calls, needed, same, values)}
    """


def _unless_misnamed(calls: str, needed: str, same: Same, values: Parameters) -> str:
    """`unmet`, from `unpaired`. A subject is `misnamed`, and so doubtful, if a name in `same` may be wrong.

    The sign is that one of two calls lacks the argument, and holds the other's value of it under another name. It takes
    only this run to see, so it also guards a canary, which aborts before it has seen the release's other calls.
    """
    if not (pairs := _pairs(same)):
        return "unmet AS (SELECT *, false AS misnamed FROM unpaired)"

    def held(paths: Iterable[str], source: str) -> str:
        """For each pair: the call's value of that argument, or if it has none, each of its other values."""
        listed = f"[{', '.join(value_at(path, values) for path in paths)}]"
        return f"""
            SELECT *, canonical(unnest(if(is_named, [given[pair]], others))) AS value
            FROM (
                SELECT *, given[pair] IS NOT NULL AS is_named, list_filter(
                    try(json_extract(arguments, '$..*'))::VARCHAR[], lambda other: NOT list_contains(given, other)
                ) AS others
                FROM (
                    SELECT thread, run_id, step, place, ended_place, arguments, {listed} AS given,
                        unnest(range(1, {len(pairs) + 1})) AS pair
                    FROM {source}
                )
            )
        """

    own = held(pairs, f"{calls} SEMI JOIN unpaired USING (thread, run_id, step)")
    other = held(pairs.values(), f"{calls} SEMI JOIN unpaired USING (thread) WHERE status = 'ok' AND {needed}")
    return f"""
        crossed AS (
            SELECT DISTINCT own.thread, run_id, step, true AS is_crossed
            FROM ({own}) AS own
            JOIN (SELECT thread, pair, value, is_named, min(ended_place) AS ended FROM ({other}) GROUP BY ALL) AS other
                USING (thread, pair, value)
            WHERE own.is_named <> other.is_named AND ended <= place
        ),
        unmet AS (
            SELECT unpaired.* REPLACE (doubtful OR is_crossed IS true AS doubtful), is_crossed IS true AS misnamed
            FROM unpaired LEFT JOIN crossed USING (thread, run_id, step)
        )
    """


def _pairs(same: Same) -> Mapping[str, str]:
    return same if isinstance(same, Mapping) else {path: path for path in same or ()}


def _keys(same: Same, values: Parameters) -> tuple[str, str, str]:
    """The key of a subject, that of a needed call, and words that name the former."""
    if not (pairs := _pairs(same)):
        return "''", "''", "''"
    about = f"' for ' || {values.bind(', '.join(pairs))} || ' ' || shown(nullif(subjects.key, {ABSENT}))"
    return key_of(list(pairs), values), key_of(list(pairs.values()), values), about
