"""`allow_tools` and `forbid_tools`: which tools a run may attempt. Asking for approval is an attempt."""

from itertools import filterfalse

from pydantic import RootModel

from spangate.contract import mentions
from spangate.contract.kinds.kind import Kind, StepNames, is_glob, named
from spangate.contract.mentions import Mention
from spangate.contract.values import MaybeNames, Names
from spangate.core.duck import Parameters


class AllowTools(RootModel[MaybeNames], Kind):
    category = "authorization"
    shown_by_one_step = True

    def mentioned(self) -> list[Mention]:
        return mentions.tools(self.root, "allowed")

    def may_find(self, names: StepNames) -> bool:
        return not names.counts.keys() <= {None, *filterfalse(is_glob, self.root)}

    def query(self, values: Parameters) -> str:
        return f"""
            SELECT run_id, step, true AS violated, clip(name) || ' is not an allowed tool.' AS reason
            FROM steps
            WHERE kind IN ('tool', 'approval') AND name IS NOT NULL AND NOT {named(self.root, values)}
        """


class ForbidTools(RootModel[Names], Kind):
    category = "authorization"
    shown_by_one_step = True

    def mentioned(self) -> list[Mention]:
        return mentions.tools(self.root, "forbidden")

    def may_find(self, names: StepNames) -> bool:
        return names.count(self.root) > 0

    def query(self, values: Parameters) -> str:
        return f"""
            SELECT run_id, step, true AS violated, clip(name) || ' is a forbidden tool.' AS reason
            FROM steps
            WHERE kind <> 'model' AND {named(self.root, values)}
        """
