PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test bench gpu

demo: .venv/.core
	$(BIN)/gwmatch demo

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q --numprocesses 2

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# In the current environment, whose torch must see the card.
gpu:
	-$(PYTHON) -m pytest -q --tb=short tests/test_device.py tests/test_triton.py
	$(PYTHON) -m benchmarks gpu

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[$*]"
	touch $@
