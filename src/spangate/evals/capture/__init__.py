"""Turn a stored run into a task and a rule test case."""
