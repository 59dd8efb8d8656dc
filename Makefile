PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
LOCK := requirements/constraints.txt
UV_INSTALL := $(UV) pip install --quiet --python $(BIN)/python \
	--constraints $(LOCK) --build-constraints $(LOCK)
UV_COMPILE := $(UV) pip compile --quiet --python $(BIN)/python --annotation-style line \
	--custom-compile-command 'make lock'
INSTALL_INPUTS := pyproject.toml $(LOCK) gateway.toml
RUNTIME_INSTALLED := .venv/runtime-installed
INSTALLED := .venv/installed
LOWEST := build/lowest

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run test pytest lint synth bench bench-width test-lowest test-clients test-deploy test-vllm soak fuzz lock

run: $(RUNTIME_INSTALLED)
	$(BIN)/shannon-gateway serve $(ARGS)

# Side by side, since a first run of mypy keeps one core busy for about a minute.
test: $(INSTALLED)
	$(MAKE) --no-print-directory --jobs 2 lint pytest

pytest: $(INSTALLED)
	$(BIN)/pytest -n 3 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

synth: $(INSTALLED)
	$(BIN)/python -m infra

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

# The tests, on the oldest release that pyproject.toml allows of each library.
test-lowest: $(INSTALLED)
	$(UV) venv --quiet --clear --seed --python $(BIN)/python $(LOWEST)
	$(UV) pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--build-constraints $(LOCK) \
		--requirements pyproject.toml --extra cdk --extra dev --editable .
	$(LOWEST)/bin/pytest -n 3 --dist loadfile $(ARGS)

test-clients: $(INSTALLED)
	$(BIN)/pytest tests/clients

test-deploy: $(INSTALLED)
	$(BIN)/pytest tests/deploy $(ARGS)

test-vllm: $(INSTALLED)
	$(BIN)/pytest tests/vllm

soak: $(INSTALLED)
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: $(INSTALLED)
	$(UV_INSTALL) --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz.fuzz $(ARGS)

bench-width: $(INSTALLED)
	$(BIN)/python -m benchmarks.width
	$(BIN)/python -m benchmarks.media

# Keeps the pinned versions where it can. ARGS="--upgrade-package NAME" or "--upgrade" moves them.
lock: | $(UV)
	$(UV_COMPILE) pyproject.toml --all-extras --group build --universal --python-version 3.11 \
		--output-file $(LOCK) $(ARGS)
	for function in api console media prepare; do \
		$(UV_COMPILE) --group $$function --constraints $(LOCK) --generate-hashes \
			--python-version 3.13 --python-platform aarch64-manylinux_2_34 \
			--output-file requirements/$$function.txt || exit; \
	done

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint $(LOCK) uv

$(RUNTIME_INSTALLED): $(INSTALL_INPUTS) | $(UV)
	$(UV_INSTALL) --reinstall-package shannon-gateway --editable .
	touch $@

$(INSTALLED): $(INSTALL_INPUTS) | $(UV)
	$(UV_INSTALL) --reinstall-package shannon-gateway --editable '.[cdk,dev]'
	touch $@
