# Every target sets up its own environment first. It needs only Python 3.11 or later.
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$name && break; done)
VENV ?= .venv
PORT ?= 8000
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile \
	--constraint constraints.txt --editable

.PHONY: run test lint chaos bench install dev

# The web server and a worker cluster, on this machine only.
run: install
	@exec $(BIN)/noeta serve --port $(PORT) --parent $$PPID

# On SQLite, and on PostgreSQL and in Chromium where they are found.
test: dev
	@$(BIN)/python -m tests $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	NOETA_HOME=$(VENV)/lint $(BIN)/mypy
	NOETA_HOME=$(VENV)/lint $(BIN)/python manage.py makemigrations --check --dry-run

chaos: dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: dev
	$(BIN)/python -m benchmarks $(ARGS)

install: $(VENV)/installed
dev: $(VENV)/installed-dev

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Noeta needs Python 3.11 or later on the PATH." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Noeta and its libraries into $(VENV)."
	@$(INSTALL) .
	@touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Noeta and its development tools into $(VENV)."
	@$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/installed
