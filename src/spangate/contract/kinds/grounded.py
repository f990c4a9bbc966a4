"""`grounded`: an argument's value must come from an earlier result, not from the model."""

from pydantic import Field

from spangate.contract import mentions
from spangate.contract.kinds.kind import Scoped, either, named, value_at
from spangate.contract.mentions import Mention
from spangate.contract.values import Flag, Names
from spangate.core.duck import Parameters


class Grounded(Scoped):
    rests_on_absence = True

    tool: Names
    args: Names
    sources: Names | None = Field(None, alias="from")
    accept_user: Flag = False

    def mentioned(self) -> list[Mention]:
        return [*super().mentioned(), *mentions.tools(self.sources, "supporting")]

    def query(self, values: Parameters) -> str:
        wanted = ", ".join(f"{{arg: {values.bind(arg)}, json: {value_at(arg, values)}}}" for arg in self.args)
        source = f"{either(self.sources or ['tool'])} result{' or word of the user' if self.accept_user else ''}"
        # A user always says something, so a thread without their words did not record them.
        heard = f"""
            UNION ALL SELECT thread, place, user_input FROM {self.steps} WHERE user_input IS NOT NULL
            UNION ALL SELECT thread, 0, NULL FROM {self.steps} GROUP BY thread HAVING count(user_input) = 0
        """
        return f"""
            WITH subjects AS (
                SELECT thread, place, run_id, step, name, arguments FROM {self.calls} WHERE {named(self.tool, values)}
            ),
            uses AS (
                SELECT * EXCLUDE (json), unnest(leaves(json)) AS leaf
                FROM (SELECT * EXCLUDE (arguments), unnest([{wanted}], recursive := true) FROM subjects)
                WHERE json IS NOT NULL
            ),
            sources AS (
                SELECT thread, ended_place, readable(result) AS text
                FROM {self.calls}
                WHERE status = 'ok' AND {named(self.sources or ["*"], values)}
                {heard if self.accept_user else ""}
            ),
            sought AS (
                SELECT thread, leaf, needle(leaf) AS needle FROM (SELECT DISTINCT thread, leaf FROM uses)
            ),
            found_plainly AS MATERIALIZED (
                SELECT sought.thread, leaf, min(ended_place) AS ended_place
                FROM sought JOIN sources ON sources.thread = sought.thread AND has_token(text, needle, leaf)
                GROUP BY ALL
            ),
            missed AS MATERIALIZED (FROM sought ANTI JOIN found_plainly USING (thread, leaf)),
            -- A value that is secret by its key's name has a pseudonym only where it stands under that key.
            found_redacted AS (
                SELECT missed.thread, leaf, ended_place
                FROM (SELECT *, pseudonym(needle) AS alias FROM missed) AS missed
                JOIN sources ON sources.thread = missed.thread AND contains(text, alias)
                UNION ALL
                SELECT thread, leaf, ended_place
                FROM missed JOIN (
                    SELECT thread, ended_place, pseudonym(unnest(tokens(text))) AS needle
                    FROM sources SEMI JOIN (FROM missed WHERE is_redacted(needle)) USING (thread)
                ) USING (thread, needle)
            ),
            found AS (
                SELECT thread, leaf, min(ended_place) AS ended_place
                FROM (FROM found_plainly UNION ALL FROM found_redacted)
                GROUP BY ALL
            ),
            blind AS (
                SELECT thread, min(ended_place) AS blind_from FROM sources WHERE text IS NULL GROUP BY thread
            )
            SELECT run_id, step, CASE WHEN NOT coalesce(blind_from <= place, false) THEN true END AS violated, concat(
                clip(name), ' used ', arg, ' ', clip(leaf), ', which no earlier ', {values.bind(source)}, ' contains',
                CASE WHEN blind_from <= place THEN ', but not all of those were recorded' END, '.'
            ) AS reason
            FROM uses LEFT JOIN found USING (thread, leaf) LEFT JOIN blind USING (thread)
            WHERE leaf NOT IN ('null', '""') AND NOT coalesce(ended_place <= place, false)
            UNION ALL
            SELECT run_id, step, NULL, 'The arguments of ' || clip(name) || ' were not recorded by name.'
            FROM subjects
            WHERE is_object(arguments) IS NOT true
        """
