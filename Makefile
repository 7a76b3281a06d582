PYTHON ?= python3
PIP := .venv/bin/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo install test lint benchmark

demo: .venv/.core
	.venv/bin/cmkit demo

install: .venv/.dev

test: .venv/.dev
	.venv/bin/pytest --numprocesses 2 --dist worksteal

lint: .venv/.dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

benchmark: .venv/.dev
	.venv/bin/python benchmarks/speed.py

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | .venv/bin/python
	$(PIP) --editable .
	@touch $@

.venv/.dev: pyproject.toml | .venv/bin/python
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.core
