PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
IMAGE := .sandbox/image.tar

.PHONY: demo test test-node lint chaos monitoring bench

demo: $(READY)
	@$(BIN)/hami-operator sandbox demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

chaos: $(READY)
	$(BIN)/python -m tests.chaos $(ARGS)

# Needs root, and the Debian packages that .ci/run installs.
test-node: $(READY) $(IMAGE)
	$(BIN)/python -m tests.node.namespaces $(BIN)/pytest $(or $(ARGS),tests/node)

monitoring: $(READY)
	$(BIN)/python -m manifests.monitoring.source

bench: $(READY)
	$(BIN)/python benchmarks/speed.py $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(IMAGE): $(READY) Dockerfile $(shell find hami_operator -name '*.py')
	$(BIN)/python -m tests.node.building

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	@touch $@
