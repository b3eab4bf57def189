# Every target sets up what it needs: uv, the environment in .venv, and Postgres.

UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
# Inexact, so that one target never removes packages that another is using.
SYNC := $(UV) sync --quiet --frozen --inexact --compile-bytecode
BIN := .venv/bin
# Tests mostly wait, so more workers than cores still pays.
TEST_WORKERS ?= 4

export UV_PROJECT_ENVIRONMENT := .venv
# Tests start many Python processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(PATH):$(CURDIR)/.tools/postgres/bin:$(CURDIR)/.tools/node/bin

.PHONY: test deployments chaos interop lint demo bench revision environment postgres node docs chromium

# These start many processes, or go through many rows or generated cases.
SLOW_TESTS := tests/chaos tests/model tests/fuzz tests/replay/property tests/limits tests/install \
	tests/docs/test_topics.py tests/docs/test_patterns.py tests/docs/test_walkthroughs.py \
	tests/examples tests/recovery tests/long_lived tests/languages \
	tests/management/test_retrying_in_bulk.py tests/workflows/test_typing.py tests/kit/test_plugin.py \
	tests/cli tests/ui tests/flow/test_backlogs.py \
	tests/sql/test_plans.py

# AWKWARD=1 runs either for an owner who is no superuser, on databases with unusual defaults.
test: postgres
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal \
		$(addprefix --ignore=,$(SLOW_TESTS) tests/contrib) $(ARGS)

.PHONY: slow
slow: postgres node chromium
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal $(SLOW_TESTS) $(ARGS)

.PHONY: contrib
contrib: postgres
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal tests/contrib $(ARGS)

.PHONY: faults
faults: postgres
	@.ci/ensure-deployment-tools
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal tests/faults $(ARGS)

# Needs the citus extension, installed for the Postgres that the tests use. CI does not run it.
.PHONY: citus
citus: postgres
	$(BIN)/pytest tests/citus $(ARGS)

interop: postgres
	$(SYNC) --group bench
	@.ci/ensure-node $(UV) tests/interop/node
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal tests/interop $(ARGS)

# By file, since the upgrade tests share one run of each release.
.PHONY: releases
releases: postgres
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/releases $(ARGS)

# The lowest release of each dependency that pyproject.toml allows, in an environment of its own.
LOWEST := .venv/lowest
LOWEST_TESTS := tests/payloads tests/schedules/test_cron.py tests/tracing \
	tests/recovery/test_outages.py tests/workflows/test_client.py \
	tests/cli/test_schema.py tests/cli/test_workflow_commands.py \
	tests/ui/test_guards.py tests/ui/test_pages.py
.PHONY: lowest
lowest: postgres
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(LOWEST)
	$(UV) pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps \
		--extra otel --extra ui pyproject.toml > $(LOWEST)/pins.txt
	$(UV) pip install --quiet --python $(LOWEST) --compile-bytecode --editable '.[otel,ui]' \
		--constraints $(LOWEST)/pins.txt --group lowest
	$(LOWEST)/bin/pytest --numprocesses $(TEST_WORKERS) --dist worksteal $(LOWEST_TESTS) $(ARGS)

# Django 6 needs Python 3.12 and Postgres 15, so it has an environment of its own.
DJANGO6 := .venv/django6
.PHONY: django6
django6: postgres
	@.ci/ensure-newer-python $(UV) $(DJANGO6)
	$(UV) pip install --quiet --python $(DJANGO6) --compile-bytecode --editable '.[django]' \
		'django>=6' --group django6
	$(DJANGO6)/bin/pytest --numprocesses $(TEST_WORKERS) --dist worksteal tests/contrib/django $(ARGS)

# Debian keeps pgbouncer and ip in /usr/sbin, which is only on root's PATH.
deployments faults: export PATH := $(PATH):/usr/sbin
deployments: postgres
	@.ci/ensure-deployment-tools
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal tests/deployments $(ARGS)

lint: environment
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/sqlfluff lint sql
	$(BIN)/python -m tests.lint

chaos: postgres
	$(BIN)/python -m tests.chaos $(ARGS)

.PHONY: replays
replays: postgres
	$(BIN)/python -m tests.replay.property $(ARGS)

.PHONY: model
model: postgres
	$(BIN)/python -m tests.model $(ARGS)

demo: postgres
	$(BIN)/python -m examples.orders.demo

bench: postgres
	$(SYNC) --group bench
	$(BIN)/python -m bench $(ARGS)

# Run after changing sql/functions or sql/views, so that existing databases get the change.
revision: environment
	$(BIN)/python -m tests.lint.revision

# Run at each release, once its version is set. The suite then upgrades it for ever after.
.PHONY: freeze
freeze: postgres
	$(BIN)/python -m tests.install.freeze

# Run after changing a public signature, docstring or `comment on`, to rewrite the references.
docs: postgres
	$(BIN)/python -m tests.docs.reference

node: $(UV)
	@.ci/ensure-node $(UV) examples/node

environment: $(UV)
	$(SYNC)

postgres: environment
	@.ci/ensure-postgres $(SYNC)

chromium:
	@.ci/ensure-chromium

.tools/uv/bin/uv:
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv
