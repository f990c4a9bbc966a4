"""One module a rule kind: its keys and the SQL that finds its offending steps."""
