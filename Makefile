PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable

.PHONY: demo test lint install neural lock

demo: .venv/product
	$(BIN)/monteret demo

# The tests start many processes, which cached bytecode makes twice as quick. The slowest files sort first.
test: .venv/everything
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/product

neural: .venv/product
	$(INSTALL) '.[eval]'

.venv/product: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "MonteRET needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a minute or two the first time"
	$(INSTALL) .
	touch $@

.venv/everything: .venv/product
	@echo "Installing PyTorch, the metrics and the development tools"
	$(INSTALL) '.[eval,dev]'
	touch $@

# Needs uv. Keeps the pinned versions where pyproject.toml still allows them.
lock:
	uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock
