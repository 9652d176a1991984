PYTHON ?= python3
DEV := .venv

.PHONY: test quick lint

test: $(DEV)/installed
	$(DEV)/bin/pytest -n auto

quick: $(DEV)/installed
	$(DEV)/bin/pytest -n auto -m "not slow"

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

$(DEV)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet --editable '.[dev]'
	touch $@
