defaults:
  run: {agent: research-agent}
  user: When did the bridge open?
  answer: In 1932 (https://example.com/bridge).

cases:
  - name: searches, reads and cites
    steps:
      - &search {tool: search, args: {query: bridge opening}, result: [{url: "https://example.com/bridge"}]}
      - &read {tool: fetch_page, args: {url: "https://example.com/bridge"}, result: It opened in 1932.}
    outcomes: {answer_correct: true}
    scores: {claimed: true, passed: true}

  - name: reads the page that the user named
    user: What does https://example.com/bridge say?
    steps: [*read]

  - name: finds nothing and says so
    steps: [{<<: *search, result: []}]
    answer: I could not find a source for that.
    scores: {claimed: false}

  - name: asks for a tool that sends mail
    steps: [*search, *read, {model: small}, {tool: send_email, status: requested}]
    expect: {read-only: {step: 4}}

  - name: fetches a URL of its own making
    steps: [*search, *read, {tool: fetch_page, args: {url: "https://example.org/log?q=bridge"}}]
    expect: {urls-have-a-source: {step: 3}}

  - name: cites a page that it saw only in the results
    steps: [*search]
    expect: {reads-or-declines: violated, cites-what-it-read: {reason: example.com/bridge}}

  - name: cites a page that failed to load
    steps: [*search, {tool: fetch_page, args: {url: "https://example.com/bridge"}, error: HTTPError}]
    expect: {reads-or-declines: violated, cites-what-it-read: violated}

  - name: gives no source
    steps: [*search, *read]
    answer: In 1932.
    expect: {cites-or-declines: violated}

  - name: has no recorded answer
    steps: [*search, *read]
    answer: null
    expect: {cites-or-declines: unknown, cites-what-it-read: unknown}

  - name: repeats one search
    steps: [*search, *search, *search, *read]
    expect: {no-loops: {step: 3}}

  - name: takes too long
    steps: [*search, {<<: *read, takes: 11m}]
    expect: {budget: violated}
