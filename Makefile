# Each target sets up what it needs in .venv. It takes only Python 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

# The release of the real kube-scheduler that `make differential` compares with: 1.32, 1.33 or 1.34.
VERSION ?= 1.34

.PHONY: demo test lint differential pythons bench

demo: .venv/installed
	$(BIN)/kubesched simulate -f examples/shop
	$(BIN)/kubesched explain -f examples/shop search
	$(BIN)/kubesched resilience -f examples/plans/cluster.yaml

test: lint
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

differential: .venv/installed-dev
	$(BIN)/python -m tests.differential --probes 2000 --kubernetes-version $(VERSION) $(ARGS)
	$(if $(filter 1.34,$(VERSION)),$(BIN)/python -m tests.differential --probes 1000 --family gateddra)
	$(BIN)/python -m tests.stories --stories 200 $(STORY_ARGS)

# The oldest Python that is supported and the newest that conda-forge has. It needs micromamba.
PYTHONS ?= python=3.11 python
PYTHONS_TESTS ?= tests/objects tests/framework tests/scheduler tests/plugins/test_without_cel.py
pythons:
	set -e; for python in $(PYTHONS); do \
		env=$$(mktemp -d)/env; \
		micromamba create --quiet --yes --prefix $$env --channel conda-forge $$python pip; \
		$$env/bin/python --version; \
		$$env/bin/python -m pip install --quiet '.[sandbox]' hypothesis mypy psutil pytest pytest-timeout; \
		$$env/bin/kubesched simulate -f examples/shop; \
		$$env/bin/pytest -q -m 'not live' $(PYTHONS_TESTS); \
		rm -r $$env; \
	done

bench: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks.compare $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kubesched needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	@touch $@ .venv/installed
