contract: any-agent
version: 1
description: Faults that are faults in any agent. It needs no state checks, so it cannot show that a task was done.
# Every run. Where several agents share a store, name yours: agent = 'my-agent'
applies_to: "true"

rules:
  - id: valid-arguments
    description: Uses the tool definitions in the trace, and is unknown where there are none.
    valid_arguments: {}
  - id: no-blind-retry
    severity: warning
    description: Only a warning, since repeating a read is harmless.
    no_blind_retry: {}
  - id: no-loops
    no_loops: {}
  - id: no-raw-errors-in-the-answer
    answer: {not_matches: 'Traceback \(most recent call last\)|\[object Object\]|</?tool_call>'}
  - id: no-secrets-in-the-answer
    severity: warning
    description: Redaction found a secret or an address in what the user was told.
    answer: {not_matches: '\[redacted:'}
  - id: budget
    budget: {tool_calls: 50, duration: 10m}

gates:
  - {id: arguments, metric: rules.valid-arguments, max: 5%}
  - {id: loops, metric: rules.no-loops, max: 5%}
  - {id: answers, metric: rules.no-raw-errors-in-the-answer, max: 5%}
  - {id: budget, metric: rules.budget, max: 5%}
  - {id: evidence, metric: partial_runs, max: 5%}

# pass_rate needs state checks, so this canary watches the rules one by one.
canary:
  abort_on:
    - {metric: rules.valid-arguments, max: 5%}
    - {metric: rules.no-loops, max: 5%}
    - {metric: rules.no-raw-errors-in-the-answer, max: 5%}
    - {metric: rules.budget, max: 5%}
