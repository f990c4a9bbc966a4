"""`outcome.claim`: how to tell that a run claimed success."""

from spangate.contract.values import Pattern, Section


class Claim(Section):
    answer_matches: Pattern
