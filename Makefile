PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY ?= true
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint

run: .venv/installed
	.venv/bin/chimera init
	.venv/bin/mlflow run . -e gaggle

# Many tests wait for a server or a time limit, so a third worker fills two cores.
test: .venv/installed-dev tests/javascript/node_modules
	.venv/bin/pytest -n 3

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Without these, the test of the manual's JavaScript is skipped. The scripts would only fetch CUDA.
tests/javascript/node_modules: tests/javascript/package.json
	-cd tests/javascript && npm install --ignore-scripts --no-package-lock --no-audit --no-fund && touch node_modules

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --editable .
	touch $@

# Compiling every module takes minutes, so Python compiles only those that are imported.
.venv/installed-dev: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --no-compile --editable '.[dev]'
	touch .venv/installed $@
