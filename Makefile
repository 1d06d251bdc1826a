PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NLI := .cache/nli
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-nli test-packaging lint format

demo: $(VENV)/.installed
	$(BIN)/otel-agents demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest --quiet --numprocesses auto

test-nli: $(NLI)/.installed
	$(NLI)/bin/pytest --quiet tests/nli

test-packaging: $(VENV)/.installed-dev
	$(BIN)/pytest --quiet tests/packaging

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed: set PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[ui]'
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test,test-apps,lint]'
	@touch $@ $(VENV)/.installed

# Apart from the rest, so that `make test` needs no model. Little of PyTorch is imported, so it is not compiled.
$(NLI)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(NLI)
	$(NLI)/bin/pip install --quiet --no-compile --constraint constraints.txt --editable '.[nli]' hypothesis jsonpatch langchain pytest pytest-timeout
	@touch $@

-include deploy/stack.mk
