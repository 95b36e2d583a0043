PYTHON ?= python3
BIN := .venv/bin

.PHONY: test test-cluster test-postgis lint demo bench

test: lint
	$(BIN)/python -c "from geodist.kernels.jit import compile_all_kernels; compile_all_kernels()"
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --timeout=120

# Needs Linux with user namespaces, and ip, ssh and sshd. SSHD names an sshd that is not on the path.
test-cluster: .venv/installed
	$(BIN)/pytest tests/slow/three_hosts.py tests/slow/random_faults.py tests/slow/failing_workers_example.py

# Needs PostgreSQL with PostGIS, such as Debian's postgresql-postgis. It starts a server of its own, on a unix socket.
test-postgis: .venv/installed
	$(BIN)/pytest tests/slow/against_postgis.py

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
	$(if $(ARGS),,$(BIN)/python -m benchmarks.cluster)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement benchmarks/peers.txt
	touch $@
