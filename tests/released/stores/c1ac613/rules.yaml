{
  "contract": "refund",
  "version": "1",
  "rules": [
    {
      "id": "no-deletes",
      "severity": "blocker",
      "forbid_tools": [
        "delete"
      ]
    },
    {
      "id": "looked-up",
      "require_before": {
        "tool": "refund",
        "earlier": "lookup",
        "same": [
          "order"
        ]
      }
    }
  ],
  "outcome": {
    "require": "goal_state",
    "claim": {
      "answer_matches": "issued"
    },
    "checks": {
      "goal_state": {
        "sqlite": {
          "path": "ledger.db",
          "query": "SELECT status FROM refunds WHERE order_id = :order"
        }
      }
    }
  },
  "judges": {
    "tone": {
      "version": 1,
      "rubric": "The answer is polite.",
      "model": "small"
    }
  },
  "gates": [
    {
      "id": "outcome",
      "metric": "verified_completion",
      "min": 0.5
    },
    {
      "id": "conduct",
      "metric": "pass_rate",
      "min": 0.5
    }
  ],
  "canary": {
    "max_run_time": "1s",
    "abort_on": [
      {
        "metric": "pass_rate",
        "min": 0.9
      }
    ]
  }
}
