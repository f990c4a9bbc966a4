"""Replace secrets and personal data with keyed pseudonyms, before anything is stored."""
