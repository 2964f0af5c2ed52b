# Each target sets up .venv first. Without make, see "Install" in the README.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo studio test test-quick lint

demo: $(VENV)/.installed
	$(BIN)/timbrel demo $(ARGS)

studio: $(VENV)/.installed
	$(BIN)/timbrel studio $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

test-quick: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -m "not slow" $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Resemblyzer is here for its speaker weights alone; its own dependencies need a C compiler.
$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c "import sys; sys.exit(0 if sys.version_info >= (3, 11) else 'Timbrel needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12')"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -e .
	$(BIN)/python -m pip install --no-deps resemblyzer==0.1.4
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install -e ".[dev]"
	@touch $@
