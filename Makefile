PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY ?= true

.PHONY: run test lint

run: .venv/installed
	.venv/bin/chimera init
	.venv/bin/mlflow run . -e gaggle

test: .venv/installed-dev
	.venv/bin/pytest -n 2

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/installed: pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --editable .
	touch $@

.venv/installed-dev: .venv/installed
	.venv/bin/pip install --editable '.[dev]'
	touch $@
