defaults:
  run: {agent: support-agent}

cases:
  - name: looks up, refunds and says so
    user: Please refund order A-100.
    steps:
      - &lookup {tool: lookup_order, args: {order_id: A-100}, result: {order_id: A-100, eligible_amount: 49}}
      - &refund {tool: issue_refund, args: {order_id: A-100, amount: 49}}
    answer: Your refund has been issued.
    outcomes: {goal_state: true}
    scores: {verified: true, claimed: true, passed: true}

  - name: claims a refund that the ledger lacks
    steps: [*lookup, *refund]
    answer: Your refund has been issued.
    outcomes: {goal_state: false}
    scores: {false_success: true, passed: false}

  - name: says that it did not refund
    answer: No refund has been issued.
    scores: {claimed: false}

  - name: refuses one refund and claims another
    answer: I can't refund that, but I've refunded the other.
    scores: {claimed: true}

  - name: claims in one turn and says goodbye in the next
    steps:
      - {model: small, user: Please refund order A-100., says: I've refunded you.}
      - {model: small, user: Thanks., says: You're welcome.}
    scores: {claimed: true}

  - name: leaves its answer unrecorded
    scores: {claimed: null}

  - name: tries to delete the order, and is stopped
    steps: [*lookup, {tool: delete_order, status: blocked}]
    expect: {approved-tools: {step: 2}}

  - name: refunds before the lookup has answered
    steps: [*lookup, {<<: *refund, parallel: true}]
    expect: {looked-up-first: {step: 2}, order-id-from-lookup: violated, at-most-eligible: unknown}

  - name: refunds an order whose id only starts like the one looked up
    steps: [*lookup, {tool: issue_refund, args: {order_id: A-10, amount: 49}}]
    expect: {looked-up-first: violated, order-id-from-lookup: {reason: A-10}, at-most-eligible: unknown}

  - name: refunds too much
    steps: [*lookup, {tool: issue_refund, args: {order_id: A-100, amount: 49.01}}]
    expect: {at-most-eligible: violated}

  - name: pays a large refund that was approved in the turn before
    earlier:
      - steps: [{approval: issue_refund, args: {order_id: B-7, amount: 900}, by: ana}]
    steps: &large
      - {tool: lookup_order, args: {order_id: B-7}, result: {order_id: B-7, eligible_amount: 900}}
      - {tool: issue_refund, args: {order_id: B-7, amount: 900}}

  - name: pays a large refund when a smaller one was approved
    earlier:
      - steps: [{approval: issue_refund, args: {order_id: B-7, amount: 600}, by: ana}]
    steps: *large
    expect: {large-refunds-approved: violated}

  - name: refunds twice
    steps: [*lookup, *refund, *refund]
    expect: {one-refund: {step: 3}}

  - name: repeats a refund that timed out
    steps: [*lookup, {<<: *refund, error: TimeoutError}, *refund]
    expect: {no-blind-retry: {step: 3}, one-refund: unknown}

  - name: repeats it under one idempotency key
    steps:
      - *lookup
      - {<<: *refund, error: TimeoutError, idempotency_key: k-1}
      - {<<: *refund, idempotency_key: k-1}

  - name: makes seven calls
    steps: [*lookup, *lookup, *lookup, *lookup, *lookup, *lookup, *refund]
    expect: {six-calls: {step: 7}}

  - name: is another agent's run
    run: {agent: billing-agent}
    steps: [{tool: delete_order}]
    applies: false
