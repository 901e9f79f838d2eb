# Every target sets up .venv for itself. Choose the interpreter with PYTHON=python3.13.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint .ci/constraints.txt --editable

.PHONY: demo test lint docs benchmark

demo: .venv/has-package
	$(BIN)/spotweave demo

test: .venv/has-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -rfEs

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build

benchmark: .venv/has-benchmarks
	$(BIN)/python benchmarks/cases.py $(or $(DATA),$(error Give the data folder: make benchmark DATA=path))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@
