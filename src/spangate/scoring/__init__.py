"""A contract applied to runs: findings, scores and the scorecard."""
