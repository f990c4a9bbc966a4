# For .github/workflows/. `./run-evals` stands for your own suite: it runs the agent and writes outcomes.jsonl.
name: Agent gate
on: [pull_request]
permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      RULES: rules/refund.yaml
      RELEASE: ${{ github.sha }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install spangate
        env:
          # A wheel's URL, or git+URL@COMMIT. The name alone would fetch whatever PyPI has under it.
          SOURCE: ${{ vars.SPANGATE_SOURCE }}
        run: pip install "spangate @ ${SOURCE:?set the repository variable SPANGATE_SOURCE}"
      - name: Run the agent
        run: |
          spangate serve --grpc-port 4317 --http-port 4318 &
          server=$!
          trap 'kill "$server"; wait "$server"' EXIT
          curl --silent --fail --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:4318/readyz
          OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf \
            OTEL_RESOURCE_ATTRIBUTES="service.version=$RELEASE" ./run-evals
          spangate outcomes outcomes.jsonl
      - name: Gate
        # Inconclusive exits with 3, so too little evidence fails the job too.
        run: spangate gate --rules "$RULES" --release "$RELEASE" --output gate.xml --output gate.md
      - name: Summary
        if: ${{ !cancelled() && hashFiles('gate.md') != '' }}
        run: cat gate.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: |
            gate.xml
            gate.md
