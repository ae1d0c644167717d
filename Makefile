PYTHON ?= python3
BIN := .venv/bin
VARIANTS ?= macos15 macos26
APP_TOOLS := .tools/app-tools
TORCH := .tools/torch
CODING_AGENTS := .tools/coding-agents
API_TOOLS := .tools/api-tools
BUNDLER := PYTHONPATH=packaging:$(APP_TOOLS) $(BIN)/python -m bundler

.PHONY: run test sweep lint setup app check-app linux-app pins architectures check-install cabling
.PHONY: attribution coding-agents catalogue conformance real-configs check-upgrade pytest test-setup
.PHONY: api-tools simulation links transfers soak recovery figures bench accuracy tour smoothness

run: setup
	@$(BIN)/thunderloom --local-nodes 2 --model smollm2-135m

test: lint pytest

# The tests start some hundred processes, which should not each compile the source again.
# They are handed out in the order that tests/conftest.py gives them.
pytest: test-setup
	$(BIN)/python -m compileall -q agent app
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(PYTEST_FLAGS)

# The same, with every case of the tests that `make test` only samples.
sweep: PYTEST_FLAGS = --sweep
sweep: test

lint: test-setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup:
	@$(PYTHON) packaging/bootstrap.py

test-setup:
	@$(PYTHON) packaging/bootstrap.py --test

# dist/Thunderloom.app, checked and packed. IDENTITY and NOTARY_PROFILE are for a Mac.
app: setup $(APP_TOOLS)
	@$(BUNDLER) build $(VARIANTS) --identity "$(IDENTITY)" --notary-profile "$(NOTARY_PROFILE)"

# Break copies of the real bundle, and see that the checker notices.
check-app: app
	$(BIN)/pytest tests/packaging/built_for_mac.py

# The same bundle for Linux: every screen and the self-test, from a read-only folder.
linux-app: setup $(APP_TOOLS)
	@$(BUNDLER) build $(VARIANTS) --linux
	VARIANTS="$(VARIANTS)" $(BIN)/pytest tests/packaging/built_for_linux.py

$(APP_TOOLS): packaging/tools.txt | setup
	rm -rf $@
	.tools/bin/uv pip install --quiet --python .venv --target $@ --require-hashes --requirements $<

# Resolve pyproject.toml afresh, for macOS and Linux at once.
pins: setup $(APP_TOOLS)
	.tools/bin/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--excludes packaging/excluded.txt --upgrade --no-header --no-annotate --quiet \
		--output-file packaging/pins.txt
	$(BUNDLER) pin

# Split every mlx-lm architecture at each pair of cuts, then rewrite its table and docs page.
architectures: setup
	$(BIN)/python -m tests.support.config_schemas
	$(BIN)/python -m tests.support.architectures
	$(BIN)/pytest tests/engine/architecture_shares.py

# Record transformers' logits afresh, and compare ours with them.
conformance: test-setup $(TORCH)/installed
	$(TORCH)/bin/python -m tests.conformance.record
	$(TORCH)/bin/python -m tests.embeddings.record
	MLX_DISABLE_COMPILE=1 $(BIN)/pytest tests/conformance tests/embeddings --sweep -rP
	$(BIN)/python -m tests.conformance.real_picture

$(TORCH)/installed: tests/conformance/requirements.txt | setup
	$(BIN)/python -m venv --clear $(TORCH)
	$(TORCH)/bin/pip install --quiet --requirement $<
	touch $@

# Try each published config in the folder CONFIGS at a tiny size, whole and on two nodes.
real-configs: test-setup
	$(BIN)/python -m tests.real_configs $(CONFIGS)

# Record the weight shapes of the catalogue's models, after a change to it or to the libraries.
catalogue: setup
	$(BIN)/python -m tests.support.catalogue_shapes

# Claude Code, Codex and OpenCode each edit a file. It needs npm, and root on Linux.
coding-agents: test-setup $(CODING_AGENTS)
	CODING_AGENTS=$(CODING_AGENTS)/node_modules/.bin unshare --net sh -c \
		'ip link set lo up && $(BIN)/pytest tests/api/coding_agents/edit_a_file.py'

$(CODING_AGENTS): tests/api/coding_agents/package.json
	mkdir -p $@ && cp $< $@ && npm install --prefix $@ --no-audit --no-fund && touch $@

# Other people's clients of the Ollama and OpenAI APIs, and promtool, which must be on the PATH.
api-tools: test-setup $(API_TOOLS)
	API_TOOLS=$(API_TOOLS)/bin $(BIN)/pytest -rP tests/api/tools/unchanged.py

$(API_TOOLS): tests/api/tools/requirements.txt | setup
	.tools/bin/uv venv --quiet --clear --python $(BIN)/python $@
	.tools/bin/uv pip install --quiet --python $@ --requirements $<

# Install from a wheel and from git, and answer a prompt with each.
check-install: setup
	packaging/check-install.sh

# Replace two paired agents of the last release with this code, one after the other.
check-upgrade: setup
	$(BIN)/pytest tests/launch/upgrade_from_release.py

# Relays, re-cabling, and misrouted or changed addresses, in network namespaces. It needs root on Linux.
cabling: setup
	$(BIN)/pytest tests/cluster/links/cabling_layouts.py tests/cluster/membership_layouts.py

# The rate and memory of a copy between two Macs, for docs/dev/benchmarks.md. It needs root on Linux.
transfers: setup
	@$(BIN)/python -m tests.benchmarks.transfers

# 32 clients through 100 faults and plan changes. This and the next need root on Linux.
soak: setup
	$(BIN)/python -m tests.soak

# 10,000 histories of commands, crashes and partitions, on the pure deployment rules.
simulation: test-setup
	$(BIN)/python -m tests.deploy.simulation 10000

# Recovery times, for docs/dev/benchmarks.md.
recovery: setup
	$(BIN)/python -m tests.benchmarks.recovery

# Encrypted links beside trusted ones, for docs/dev/benchmarks.md. It needs root on Linux.
links: setup
	$(BIN)/python -m tests.benchmarks.links

# Start-up and idle cost, for docs/dev/benchmarks.md.
figures: setup
	$(BIN)/python -m tests.benchmarks.figures

# Thunderloom against mlx-lm, for docs/dev/benchmarks.md.
bench: setup
	@$(BIN)/python -m tests.benchmarks.versus

# Predicted against measured speed and memory, for docs/dev/benchmarks.md.
accuracy: setup
	@$(BIN)/python -m tests.benchmarks.accuracy

# Where the figures put a known delay, and what `tune` picks. It needs root on Linux.
attribution: setup
	@$(BIN)/python -m tests.benchmarks.attribution

# Every screen, sheet and state, in light and dark at both scales. It renews docs/images.
tour: setup
	$(BIN)/python -m tests.tour dist/tour/1x
	$(BIN)/python -m tests.tour dist/tour/2x --scale 2 --docs docs/images

# The window's frame times and memory under load, for docs/dev/benchmarks.md.
smoothness: setup
	@$(BIN)/python -m tests.benchmarks.window frames
	@$(BIN)/python -m tests.benchmarks.window memory
