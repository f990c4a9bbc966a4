# An example. Replace it with your own contracts.
contract: refund
applies_to: agent = 'support-agent'
rules:
  - {id: no-deletes, severity: blocker, forbid_tools: [delete_order]}
outcome:
  require: [goal_state]
canary:
  abort_on:
    - {metric: verified_completion, min: 0.90}
    - {metric: pass_rate, min: 0.90}
  # Shorter than the Argo step's 24 hours, after which Argo would pause with traffic on the canary.
  exposure: {max_duration: 12h, at_max: abort}
