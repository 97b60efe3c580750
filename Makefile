# Every target installs what it needs into .venv first. Python 3.11+ and make are enough.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt
SHARING := --dist loadgroup --no-loadscope-reorder

# Without its cached bytecode, every start of vLLM would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test quick lint generate constraints

help:
	@echo "make demo         serve a small model and walk through the main commands"
	@echo "make test         all tests, with real vLLM; ARGS='-k gate' goes to pytest"
	@echo "make quick        the tests that need neither torch nor systemd"
	@echo "make lint         ruff and mypy"
	@echo "make generate     write the completion scripts and the command reference"
	@echo "make constraints  pin again after changing pyproject.toml"

demo: .venv/.with-vllm
	@$(BIN)/python -m demo

test: .venv/.with-vllm
	$(BIN)/pytest --numprocesses 3 $(SHARING) $(ARGS)

quick: .venv/.with-tools
	$(BIN)/pytest -q --numprocesses 2 $(SHARING) -m "not vllm and not systemd and not slow" $(ARGS)

lint: .venv/.with-tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

generate: .venv/.with-tools
	$(BIN)/python scripts/completions.py
	$(BIN)/python scripts/reference.py

constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make constraints" --output-file constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("modelctl needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/.with-tools: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable ".[dev]"
	@touch $@

.venv/.with-vllm: .venv/.with-tools
	@echo "Installing vLLM into .venv: about 10 GB and a few minutes, the first time."
	$(INSTALL) --editable ".[dev,vllm]"
	@touch $@
