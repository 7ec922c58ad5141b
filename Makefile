PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# Thousands of short processes are started, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
OLDEST_TENSORFLOW := tensorflow-cpu==2.15.1
# It asks for `tensorflow`, and works with `tensorflow-cpu`.
LEGACY_KERAS := tf_keras==2.21.0
# That of users' images, in which the hooks run.
OLDEST_PYTHON := 3.8
# Only for the tests of users' scripts.
FRAMEWORKS := torch==2.13.0 jax==0.10.2

.PHONY: demo test integration api e2e soak lint workflows types generate constraints

demo: .venv/installed
	$(BIN)/eagerfleet demo

test: .venv/installed
	$(BIN)/pytest -n 3

integration: .venv/installed .venv-oldest/installed .python-oldest/bin/python .venv-frameworks/installed
	$(BIN)/pytest -n 2 -m "slow and not soak"

api: .venv/installed
	NODES=0 tools/on-cluster $(BIN)/pytest -m api tests/api

e2e: .venv/installed .venv-frameworks/installed .programs/installed
	tools/on-cluster $(BIN)/pytest -m "e2e and not soak" tests/e2e

soak: .venv/installed .venv-oldest/installed .venv-frameworks/installed .programs/installed
	$(BIN)/pytest -m "soak and not e2e" --timeout 3600
	tools/on-cluster $(BIN)/pytest -m "soak and e2e" --timeout 3600 tests/e2e

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports

workflows: .programs/installed
	.programs/bin/actionlint .github/workflows/*

types: .venv/installed
	$(BIN)/mypy

# Stubs need a protobuf at least as new as their generator, and TensorFlow 2.15 stops at protobuf 4.
generate: .venv/installed
	$(UV) tool run --python 3.11 --from grpcio-tools==1.62.3 python tools/generate_stubs.py
	$(BIN)/python tools/generate_spec.py
	$(BIN)/python tools/generate_ops.py

constraints: $(UV)
	$(UV) pip compile -q --universal --no-header --no-annotate --python-version 3.11 --extra dev pyproject.toml -o constraints.txt

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/installed: pyproject.toml constraints.txt | $(UV)
	$(UV) pip install -q --compile-bytecode --python $(BIN)/python -c constraints.txt -e '.[dev]'
	$(UV) pip install -q --compile-bytecode --python $(BIN)/python --no-deps $(LEGACY_KERAS)
	touch $@

.venv-oldest/installed: | $(UV)
	$(UV) venv -q --clear --python 3.11 .venv-oldest
	$(UV) pip install -q --compile-bytecode --python .venv-oldest/bin/python $(OLDEST_TENSORFLOW)
	touch $@

.python-oldest/bin/python:
	micromamba create -y -q -p $(CURDIR)/.python-oldest -c conda-forge python=$(OLDEST_PYTHON)

.venv-frameworks/installed:
	$(PYTHON) -m venv --clear .venv-frameworks
	.venv-frameworks/bin/pip install -q $(FRAMEWORKS)
	touch $@

.programs/installed:
	micromamba create -y -q -p $(CURDIR)/.programs -c conda-forge actionlint prometheus
	touch $@
