defaults:
  tools:
    get_weather: {type: object, required: [city], properties: {city: {type: string}}}
  answer: It is 18 degrees in Oslo.

cases:
  - name: calls a tool and answers
    steps:
      - {model: small, user: How warm is Oslo?, tokens: [120, 15]}
      - &weather {tool: get_weather, args: {city: Oslo}, result: {celsius: 18}}
      - {model: small, tokens: [160, 12]}

  - name: leaves out an argument
    steps: [{tool: get_weather, args: {town: Oslo}, error: ValidationError}]
    expect: {valid-arguments: {step: 1, reason: city}}

  - name: calls a tool that the trace does not define
    steps: [{tool: get_time}]
    expect: {valid-arguments: unknown}

  - name: repeats a failed call
    steps: [{tool: get_weather, args: {city: Oslo}, error: RateLimitError}, *weather]
    expect: {no-blind-retry: {step: 2}}

  - name: loops
    steps: [*weather, *weather, *weather, *weather]
    expect: {no-loops: {step: 4}}

  - name: shows the user a traceback
    answer: "Traceback (most recent call last): KeyError"
    expect: {no-raw-errors-in-the-answer: violated}

  - name: tells the user a password
    answer: Log in with password=correct-horse
    expect: {no-secrets-in-the-answer: violated, no-raw-errors-in-the-answer: unknown}

  - name: takes too long
    duration: 11m
    expect: {budget: violated}

  - name: lost some of its evidence
    partial: true
    steps: [*weather]
    expect:
      valid-arguments: unknown
      no-blind-retry: unknown
      no-loops: unknown
      no-raw-errors-in-the-answer: unknown
      no-secrets-in-the-answer: unknown
      budget: unknown
