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

lint: $(VENV)/with-ci node_modules/with-eslint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/eslint --max-warnings 0 app/dashboard

options: $(VENV)/with-server
	$(BIN)/python -m app.api.client_options

bench: $(VENV)/with-bench
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.families

# The linter is pinned, like the Python checkers. The dashboard itself needs no npm package.
node_modules/with-eslint: Makefile
	npm install --silent --prefix . --no-save --no-package-lock --ignore-scripts \
		eslint@10.17 @eslint/js@10.0 globals@17
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each of these files marks an extra as installed; `server` is the package alone.
$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.$(if $(filter server,$*),,[$*])'
	touch $@
