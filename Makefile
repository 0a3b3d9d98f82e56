PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint api bench-setup

demo: .venv/ready
	mkdir -p build
	$(BIN)/widemargin fit examples/bread.csv --target loaf --tune -o build/bread.model --report build/bread.html
	$(BIN)/widemargin predict build/bread.model examples/bread_new.csv -o build/bread.csv
	$(BIN)/python examples/breast_cancer.py build/breast_cancer.png

test: .venv/ready
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api: .venv/ready
	$(BIN)/python docs/make_api.py > docs/api.md

bench-setup: .venv/ready
	$(BIN)/pip install --quiet --editable ".[bench]"

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
