# The first Python that is new enough. Apple's `python3` is not.
PYTHON ?= $(shell for name in python3 python3.15; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null && echo $$name && break; done)
VENV := .venv
BIN := $(VENV)/bin

CODEX := .tools/codex-0.182.0
OLD_CODEX := .tools/codex-0.149.1
CLAUDE := .tools/claude-2.1.361
GEMINI := .tools/gemini-0.72.0
OPENCODE := .tools/opencode-1.19.6
DEVTOOLS := .tools/chrome-devtools-mcp-1.17.0
CONFORMANCE := .tools/conformance-0.1.16
UV := .tools/uv-0.14.1
CLIS := $(addsuffix /.installed,$(CODEX) $(OLD_CODEX) $(CLAUDE))

.PHONY: install clis system lint unit test catalog demo bench chaos parity conformance installs

install: $(VENV)/.installed
clis: $(CLIS) $(addsuffix /.installed,$(GEMINI) $(OPENCODE) $(DEVTOOLS))

$(VENV)/.installed: pyproject.toml
	$(or $(PYTHON),$(error Python 3.15 or newer is needed; install it, or set PYTHON)) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# $(call npm,PACKAGE) installs the version that the target's folder is named after.
npm = mkdir -p $(@D) && npm install --silent --no-audit --no-fund --prefix $(@D) $(1)@$* && touch $@

.tools/codex-%/.installed:
	$(call npm,@openai/codex)

.tools/claude-%/.installed:
	$(call npm,@anthropic-ai/claude-code)

.tools/gemini-%/.installed:
	$(call npm,@google/gemini-cli)

.tools/opencode-%/.installed:
	$(call npm,opencode-ai)

.tools/chrome-devtools-mcp-%/.installed:
	$(call npm,chrome-devtools-mcp)

.tools/conformance-%/.installed:
	$(call npm,@modelcontextprotocol/conformance)

.tools/uv-%/.installed: | install
	$(BIN)/pip install --quiet --target $(@D) uv==$* && touch $@

# Claude's sandbox and the browser tests need programs that only the system can supply.
system:
	@sh tests/support/install-system-packages.sh

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: install
	$(BIN)/pytest -q -n 2 tests/unit

test: lint clis system
	$(BIN)/pytest -q -n 3 --dist worksteal

RUNS ?= 100
FIRST ?= 0
chaos: install clis system
	$(BIN)/python -m tests.chaos.storm $(RUNS) $(FIRST)

parity: install $(CLIS) system
	$(BIN)/python -m tests.parity

conformance: install $(CLIS) $(CONFORMANCE)/.installed
	$(BIN)/python -m tests.support.conformance $(CONFORMANCE)/node_modules/.bin/conformance

installs: install $(CLIS) $(UV)/.installed
	$(BIN)/python -m tests.support.installs $(UV)/bin/uv

catalog: install
	$(BIN)/python -m mcp_agents.mcp.generate
	$(BIN)/python -m docs.reference

-include bench/targets.mk
