PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
BIN := $(VENV)/bin
# Many images set this. Without cached bytecode, each process takes seconds more to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint options bench

run: $(VENV)/with-server
	$(BIN)/fitline serve --example --port $(PORT)

test: $(VENV)/with-test
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: $(VENV)/with-ci
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

options: $(VENV)/with-server
	$(BIN)/python -m app.api.client_options

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.families

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each of these files marks an extra as installed; `server` is the package alone.
$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.$(if $(filter server,$*),,[$*])'
	touch $@
