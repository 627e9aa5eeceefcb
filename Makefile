VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
DATA ?= $(firstword $(wildcard ../shared/data) $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gwmatch/data)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test docs score bench gpu

demo: .venv/.core
	$(BIN)/gwmatch demo

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q --numprocesses 2

docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/index.html"

score: .venv/.core
	$(BIN)/python -m benchmarks.score --data $(DATA) $(ARGS)

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# In the current environment, whose torch must see the card.
gpu: PYTHON = python3
gpu:
	-$(PYTHON) -m pytest -q --tb=short tests/test_device.py tests/test_triton.py
	$(PYTHON) -m benchmarks gpu

# An environment that another Python made is replaced.
$(BIN)/python$(VERSION):
	@$(PYTHON) -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' || { \
	  echo "gwmatch needs Python $(VERSION): get it with 'uv python install $(VERSION)', or pass PYTHON=its/path"; \
	  exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(INSTALL) .
	touch $@

.venv/.%: pyproject.toml constraints.txt | $(BIN)/python$(VERSION)
	$(INSTALL) ".[$*]"
	touch $@
