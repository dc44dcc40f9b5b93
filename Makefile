PYTHON ?= python3
BIN := .venv/bin

CODEX := .tools/codex-0.177.4
OLD_CODEX := .tools/codex-0.149.1
CLAUDE := .tools/claude-2.1.358
DEVTOOLS := .tools/chrome-devtools-mcp-1.17.0
CLIS := $(addsuffix /.installed,$(CODEX) $(OLD_CODEX) $(CLAUDE))

.PHONY: install clis system lint test catalog demo bench chaos conformance

install: .venv/.installed
clis: $(CLIS) $(DEVTOOLS)/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# $(call npm,PACKAGE) installs the version that the target's folder is named after.
npm = mkdir -p $(@D) && npm install --silent --no-audit --no-fund --prefix $(@D) $(1)@$* && touch $@

.tools/codex-%/.installed:
	$(call npm,@openai/codex)

.tools/claude-%/.installed:
	$(call npm,@anthropic-ai/claude-code)

.tools/chrome-devtools-mcp-%/.installed:
	$(call npm,chrome-devtools-mcp)

# Claude's sandbox and the browser tests need programs that only the system can supply.
system:
	@sh tests/support/install-system-packages.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint clis system
	$(BIN)/pytest -q -n 3 --dist worksteal

catalog: install
	$(BIN)/python -m mcp_agents.transports.generate

-include bench/targets.mk
