# For .github/workflows/, where a spangate server is already running. The job installs only spangate-client.
# `./run-evals` stands for your own suite: it runs the agent and writes outcomes.jsonl.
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
      SPANGATE_SERVER: ${{ vars.SPANGATE_SERVER }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install spangate-client
        env:
          # git+URL@COMMIT. The name alone would fetch whatever PyPI has under it.
          SOURCE: ${{ vars.SPANGATE_SOURCE }}
        run: pip install "spangate-client @ ${SOURCE:?set the repository variable SPANGATE_SOURCE}#subdirectory=client"
      - name: Run the agent
        env:
          SEND_TOKEN: ${{ secrets.SPANGATE_SEND_TOKEN }}
        run: |
          export OTEL_EXPORTER_OTLP_ENDPOINT="$SPANGATE_SERVER" OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf
          export OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20$SEND_TOKEN"
          OTEL_RESOURCE_ATTRIBUTES="service.version=$RELEASE" ./run-evals
      - name: Report the outcomes
        env:
          SPANGATE_TOKEN: ${{ secrets.SPANGATE_REPORT_TOKEN }}
        run: spangate outcomes outcomes.jsonl
      - name: Gate
        env:
          # The server stores the decision only for the admin token.
          SPANGATE_TOKEN: ${{ secrets.SPANGATE_READ_TOKEN }}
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
