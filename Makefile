PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
IMAGE := .sandbox/image.tar

.PHONY: demo test test-node lint chaos manifests monitoring pins bench

demo: $(READY)
	@$(BIN)/hami-operator sandbox demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

chaos: $(READY)
	$(BIN)/python -m tests.chaos $(ARGS)

# Needs root, and the Debian packages that .ci/run installs.
test-node: $(READY) $(IMAGE)
	$(BIN)/python -m tests.node.namespaces $(BIN)/pytest $(or $(ARGS),tests/node)

manifests: $(READY)
	$(BIN)/python -m manifests.plain

# The image's dependencies. ARGS=--upgrade moves those that are pinned already.
pins: $(READY)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate \
		--custom-compile-command 'make pins' --output-file requirements.txt $(ARGS) pyproject.toml

monitoring: $(READY)
	$(BIN)/python -m manifests.monitoring.source

bench: $(READY)
	$(BIN)/python benchmarks/speed.py $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(IMAGE): $(READY) Dockerfile requirements.txt $(shell find hami_operator -name '*.py')
	$(BIN)/python -m tests.node.building

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	@touch $@
