PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench-setup

demo: .venv/ready
	mkdir -p build
	$(BIN)/python examples/breast_cancer.py build/breast_cancer.png

test: .venv/ready
	$(BIN)/pytest

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-setup: .venv/ready
	$(BIN)/pip install --quiet --editable ".[bench]"

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
