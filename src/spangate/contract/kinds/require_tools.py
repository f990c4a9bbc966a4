"""`require_tools`: a run must call one of these tools, or hand off through one, successfully."""

from pydantic import RootModel

from spangate.contract import mentions
from spangate.contract.kinds.kind import Kind, either, named
from spangate.contract.mentions import Mention
from spangate.contract.values import Names
from spangate.core.duck import Parameters


class RequireTools(RootModel[Names], Kind):
    rests_on_absence = True
    judges_whole_run = True

    def mentioned(self) -> list[Mention]:
        return mentions.tools(self.root, "supporting")

    def query(self, values: Parameters) -> str:
        return f"""
            SELECT
                run_id, nullif(steps, 0) AS step, true AS violated,
                'The run ended with no successful ' || {values.bind(either(self.root))} || '.' AS reason
            FROM runs
            ANTI JOIN (FROM calls WHERE status = 'ok' AND {named(self.root, values)}) USING (run_id)
        """
