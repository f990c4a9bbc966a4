PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: collector demo test lint bench peers install frameworks phoenix

demo: install
	$(BIN)/spangate demo

# The tests start many processes, and where Python may write no bytecode each would compile the source.
test: install
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n auto --dist worksteal -q

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# On Linux, in namespaces of its own: the peers get nothing but loopback, and the fault harness a small disk to fill.
bench: install peers
	unshare --map-root-user --net --mount sh -c 'ip link set lo up && $(BIN)/python -m benchmarks $(ARGS)'

peers: $(patsubst benchmarks/peers/%.txt,.venv-peers/%/.installed,$(wildcard benchmarks/peers/*.txt))

.venv-peers/%/.installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

# Real agent frameworks for the tests marked "external", apart from spangate's own dependencies.
frameworks:
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/pip install --quiet --requirement tests/frameworks/agents/requirements.txt
	npm install --silent --no-audit --no-fund --no-package-lock --prefix tests/frameworks/agents

# A real Phoenix for the test of its sink, in the version that the benchmarks measure. uv installs it in seconds.
phoenix: .venv-phoenix/.installed

.venv-phoenix/.installed: benchmarks/peers/phoenix.txt | install
	$(BIN)/uv venv --quiet --clear --no-python-downloads --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirement $<
	touch $@

# A real OpenTelemetry Collector for the tests marked "external". It needs Go 1.26.
collector: .tools/bin/otelcol

.tools/bin/otelcol: collector/distribution/manifest.yaml collector/distribution/build
	collector/distribution/build

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
