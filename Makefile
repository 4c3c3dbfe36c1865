# Every target sets up what it needs, in .venv.
#
# torch is the version in constraints.txt, from pip's usual index, unless you choose another:
#   make demo TORCH_INDEX=URL               that version from another index: ROCm, XPU, CUDA or CPU
#   make demo TORCH='torch==2.12.*'         another version, or the path of a wheel
# The choice stays in force for this .venv until you make another.

PYTHON ?= python3
TORCH ?=
TORCH_INDEX ?=
PYTEST_ARGS ?=
BENCH ?=

BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
PINNED_TORCH := $(shell grep '^torch==' constraints.txt)
CHOSEN := $(strip $(TORCH)$(TORCH_INDEX))
TORCH_SPEC := $(or $(TORCH),$(PINNED_TORCH))
# A checksum, because an index's address may hold a password.
CHOICE := $(shell echo '$(TORCH_SPEC) $(TORCH_INDEX)' | cksum)

.PHONY: help setup demo test test-all test-deploy test-hardware hardware-kit bench lint format proto docs clean FORCE
.DELETE_ON_ERROR:

help:
	@echo 'make demo     start a daemon, sweep the quick suite, print the report and metrics'
	@echo 'make test     run the tests (PYTEST_ARGS=... to choose some)'
	@echo 'make test-all the same, with the slow ones'
	@echo 'make test-deploy     run what deploy/ ships, under Slurm, podman and Kubernetes (as root)'
	@echo 'make test-hardware   run the tests that need an NVIDIA, AMD or Intel card'
	@echo 'make hardware-kit    pack those and the suites into one file, for a machine with no network'
	@echo 'make bench    measure the figures of docs/reference/performance.md (BENCH=... to choose some)'
	@echo 'make lint     ruff, mypy, import-linter, buf, and whether the stubs are current'
	@echo 'make format   let ruff rewrite the source'
	@echo 'make proto    write the gRPC stubs again'
	@echo 'make docs     write the tables of docs/reference/flags.md and the dashboards again'
	@echo 'make setup    only install, into .venv (TORCH=SPEC and TORCH_INDEX=URL pick torch)'
	@echo 'make clean    remove the environments and caches'

setup: .venv/.installed

demo: setup
	$(BIN)/python examples/demo.py

test: CHOICE_OF_TESTS := -m 'not slow'
test test-all: setup
	@$(BIN)/python -m compileall -q daemon clients/python  # or each runner may compile it again
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder \
	$(CHOICE_OF_TESTS) $(PYTEST_ARGS)

test-deploy: setup
	TORCH_INDEX='$(TORCH_INDEX)' tests/deploy/install-tools
	CI=true $(BIN)/python -m pytest tests/deploy $(PYTEST_ARGS)

test-hardware: setup
	$(BIN)/python -m pytest tests/hardware $(PYTEST_ARGS)

hardware-kit: | .venv/bin/pip
	$(BIN)/python tests/hardware/kit/build.py dist/samebits-hardware-kit.pyz

bench: setup
	@$(BIN)/python -m compileall -q daemon clients/python
	$(BIN)/python -m tests.benchmarks $(BENCH)

lint: setup .venv-protoc/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf breaking --against proto/released.binpb
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && proto/generate "$$fresh" && \
	if diff -ru -x __pycache__ clients/python/samebits/v1 "$$fresh/samebits/v1"; \
	then echo 'The stubs are current.'; \
	else echo 'The stubs are out of date: run `make proto`.' >&2; exit 1; fi

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

proto: .venv-protoc/.installed
	proto/generate clients/python

docs: setup
	sed -i '/^## Presets$$/,$$d' docs/reference/flags.md
	$(BIN)/samebits flags --markdown >> docs/reference/flags.md
	$(BIN)/python deploy/grafana/source

clean:
	rm -rf .venv .venv-protoc .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis
	rm -rf dist/deploy

# pip's script is the last thing that venv writes, so a half-made environment is made again.
.venv/bin/pip .venv-protoc/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	echo 'samebits needs Python 3.11 or newer, and `$(PYTHON)` is not: try `make PYTHON=python3.11`.' >&2; \
	exit 1; }
	$(PYTHON) -m venv $(@:/bin/pip=)

ifneq ($(CHOSEN),)
ifneq ($(CHOICE),$(shell cat .venv/.torch 2>/dev/null))
.venv/.torch: FORCE
endif
endif

# Builds for different hardware share a version, so pip would keep the old one unless it is removed.
.venv/.torch: | .venv/bin/pip
	@rm -f $@
	$(if $(CHOSEN),$(PIP) uninstall --quiet --yes torch)
	@echo 'Installing $(TORCH_SPEC)'
	@$(PIP) install --quiet $(if $(TORCH_INDEX),--index-url '$(TORCH_INDEX)') '$(TORCH_SPEC)'
	@echo '$(CHOICE)' > $@

# A chosen torch takes the place of the pinned one, so that pip cannot swap it for another.
.venv/.installed: pyproject.toml constraints.txt .venv/.torch
	@grep -v '^torch==' constraints.txt > .venv/constraints.txt
	@$(PIP) list --format=freeze | grep '^torch==' >> .venv/constraints.txt
	$(PIP) install --quiet --constraint .venv/constraints.txt --editable '.[dev]'
	@touch $@

.venv-protoc/.installed: proto/requirements.txt | .venv-protoc/bin/pip
	.venv-protoc/bin/python -m pip --disable-pip-version-check install --quiet --requirement $<
	@touch $@
