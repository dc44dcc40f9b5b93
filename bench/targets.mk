# The benchmark's peers, and this project as users get it: a plain install in a venv of its own.
SWARM := .tools/codex-mcp-swarm-1.11.1
NODE_PEER := .tools/codex-mcp-server-1.4.10
RELEASE := .tools/mcp-agents

demo: install $(CODEX)/.installed $(CLAUDE)/.installed
	@$(BIN)/python -m bench.demo

# `make bench ONLY="launch turns"` runs just those sections.
bench: install clis system $(SWARM)/.installed $(NODE_PEER)/.installed $(RELEASE)/.installed
	@$(RELEASE)/bin/pip install --quiet --no-deps --force-reinstall .
	@$(BIN)/python -m bench $(ONLY)

# $(call venv,REQUIREMENT)
venv = $(BIN)/python -m venv --clear $(@D) && $(@D)/bin/pip install --quiet $(1) && touch $@

$(RELEASE)/.installed: pyproject.toml | install
	$(call venv,.)

.tools/codex-mcp-swarm-%/.installed: | install
	$(call venv,codex-mcp-swarm==$*)

.tools/codex-mcp-server-%/.installed:
	$(call npm,codex-mcp-server)
