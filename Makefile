PYTHON ?= python3
BIN := .venv/bin
STUBS := sdk/taskyard/v1 services/common/taskyard_common/internal/v1

.PHONY: demo demo-recovery test lint format proto docs lock bench chaos test-k8s test-llama

demo: .venv/installed
	$(BIN)/python examples/demo.py $(AGENT)

demo-recovery: .venv/installed
	$(BIN)/python examples/demo_recovery.py

test: .venv/installed-dev
	$(BIN)/pytest -q -n 3 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint
	protos/check-breaking
	$(BIN)/buf format --diff --exit-code
	@fresh=$$(mktemp -d) && trap 'rm -r $$fresh' EXIT && protos/generate $$fresh && \
		for stubs in $(STUBS); do \
			diff -rq -x __init__.py -x __pycache__ $$fresh/$$stubs $$stubs || \
				{ echo "The stubs are stale: run make proto"; exit 1; }; \
		done

format: .venv/installed-dev
	$(BIN)/ruff check -q --fix-only
	$(BIN)/ruff format -q
	$(BIN)/buf format -w

proto: .venv/installed-dev
	@protos/generate .

docs: .venv/installed
	$(BIN)/python docs/generate.py

# Needs uv.
lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate --extra dev --extra bench \
		pyproject.toml -o constraints.txt

bench: .venv/installed-bench
	$(BIN)/python -m bench $(ARGS)

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

test-k8s: .venv/installed-dev
	$(BIN)/python -m tests.cluster $(ARGS)

test-llama: .venv/installed-dev
	$(BIN)/python -m tests.node.agents.llama
	$(BIN)/python -m tests.scheduler.pipelines.llama

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	@touch $@ .venv/installed

.venv/installed-bench: .venv/installed-dev
	$(BIN)/pip install -q -c constraints.txt -e '.[bench]'
	@touch $@
