"""A refund agent, its ledger and its verifier, run through the whole pipeline."""
