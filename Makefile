PYTHON ?= python3
DEV := .venv
DEMO := .venv-demo

.PHONY: demo test quick lint

demo: $(DEMO)/installed
	$(DEMO)/bin/python examples/demo.py $(DEMO_OPTIONS)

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

$(DEMO)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --editable '.[server,build]'
	touch $@
