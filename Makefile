PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin

.PHONY: setup demo test test-arm test-install test-system lint format schemas bench

setup: $(UV)
	$(UV) sync --quiet --frozen --all-extras --compile-bytecode --python $(PYTHON)
	$(BIN)/python -m compileall -q cloud_trainer edge_agent proto wattsift

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

demo: setup
	$(BIN)/wattsift demo

# `make test ALL=1` includes the slow tests. `COVERAGE=1` does too, and fails below the floor in pyproject.toml.
test: setup
	$(BIN)/python $(if $(COVERAGE),-m coverage run) -m pytest --numprocesses auto --dist worksteal \
		$(if $(ALL)$(COVERAGE),,-m "not slow")
	$(if $(COVERAGE),$(BIN)/coverage combine --quiet && $(BIN)/coverage report)

# `make test-arm ONLY=tests/arm` runs some of them, and `ALL=1` includes the slow ones.
test-arm: setup
	UV=$(UV) .ci/arm $(ONLY)

# `make test-install PYTHONS=3.12 ONLY=wheel` runs some of them.
test-install: setup
	UV=$(UV) $(BIN)/pytest --verbose tests/install -k "$(ONLY)"

# It needs root. `make test-system ONLY=home_assistant` runs some of them.
test-system: setup
	UV=$(UV) $(BIN)/pytest --verbose tests/machine -k "$(ONLY)"

lint: setup
	$(UV) lock --quiet --check --python $(PYTHON)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	find edge_agent cloud_trainer -name '*.pyx' -o -name '*.px[di]' | PATH="$(BIN):$$PATH" xargs cython-lint
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

schemas: setup
	$(BIN)/python -m edge_agent.schemas proto/schemas

# `make bench ONLY="decoding agent"` runs some of them.
bench: setup
	$(BIN)/python -m benchmarks $(ONLY)
