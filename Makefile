PYTHON ?= python3
BIN := .venv/bin

.PHONY: test lint demo bench

test: lint
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make demo EXTRACT=nordrhein-westfalen-latest-free.shp.zip
demo: .venv/installed
	$(BIN)/python examples/dortmund.py $(if $(EXTRACT),"$(EXTRACT)") $(ARGS)

bench: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks --peers-python .venv-peers/bin/python $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	touch $@
