"""`allow_tools` and `forbid_tools`: which tools a run may attempt."""

from pydantic import RootModel

from spangate.contract.kinds.kind import Kind, named
from spangate.contract.values import MaybeNames, Names
from spangate.duck import Parameters


class AllowTools(RootModel[MaybeNames], Kind):
    def query(self, values: Parameters) -> str:
        return f"""
            SELECT run_id, step, true AS violated, clip(name) || ' is not an allowed tool.' AS reason
            FROM calls
            WHERE kind = 'tool' AND NOT {named(self.root, values)}
        """


class ForbidTools(RootModel[Names], Kind):
    def query(self, values: Parameters) -> str:
        # A call that paused for approval was attempted too.
        return f"""
            SELECT run_id, step, true AS violated, clip(name) || ' is a forbidden tool.' AS reason
            FROM steps
            WHERE kind <> 'model' AND {named(self.root, values)}
        """
