PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
ENV := .venv/$(BIN)
INSTALL := $(ENV)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test test-real lint cluster bench

demo: .venv/.base
	@$(ENV)/rienda demo
	@echo "To get the rienda command in this shell: . $(ENV)/activate"

test: lint
	$(ENV)/python -m pytest -q -n auto --dist worksteal

lint: .venv/.dev
	$(ENV)/ruff check
	$(ENV)/ruff format --check
	$(ENV)/mypy
	$(ENV)/lint-imports

test-real: .venv/.dev
	sh .ci/debian.sh postgresql chromium iproute2 util-linux
	$(INSTALL) --no-deps trl==1.21.0  # For the chat templates that it ships.
	sh .ci/node.sh
	sh .ci/temporal.sh
	$(ENV)/python -m pytest -q -m real --durations 10

cluster: .venv/.dev
	sh .ci/debian.sh postgresql
	sh .ci/temporal.sh
	$(ENV)/python tests/cluster/demo.py

bench: .venv/.base .tools/peers/.installed
	$(ENV)/python benchmarks/overhead.py .tools/peers/$(BIN)/python

.venv/pyvenv.cfg:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 14) and 'rienda needs Python 3.14+: set PYTHON')"
	$(PYTHON) -m venv .venv

.venv/.base: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) -e ".[local]"
	@touch $@

.venv/.dev: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(INSTALL) -e ".[dev]"
	@touch $@ .venv/.base

.tools/peers/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv .tools/peers
	.tools/peers/$(BIN)/python -m pip install --quiet -r benchmarks/peers.txt
	@touch $@
