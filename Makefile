# `make demo` and `make test` need only Python 3.15 or later and make. They install the rest themselves.
# `make test` also needs Node.js 26 or later, for the OpenID provider.
PYTHON ?= python3
PORT ?= 8000
UV := .tools/bin/uv
BIN := .venv/bin
OIDC_PROVIDER := harness/oidc-provider
# Without bytecode files, each test worker and each command that a test starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test check constraints browser stan

demo: .venv/.product
	$(BIN)/trajecta demo --port $(PORT)

# Background jobs raise their niceness, and busy test workers would starve them. At 19, the maximum, all are equal.
# tests/conftest.py defines the groups and their order.
test: .venv/.development stan browser $(OIDC_PROVIDER)/node_modules
	OPENBLAS_NUM_THREADS=1 nice -n 19 $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

check: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins every dependency at its newest version, by name and version only.
constraints: $(UV)
	$(UV) pip compile --quiet --universal --upgrade --python-version 3.15 --no-header --no-annotate \
		--group dev pyproject.toml --output-file constraints.txt

stan: .venv/.development
	$(BIN)/trajecta prepare

browser: .venv/.development
	@sh harness/install-browser.sh $(BIN)

$(OIDC_PROVIDER)/node_modules: $(OIDC_PROVIDER)/package-lock.json
	cd $(OIDC_PROVIDER) && npm ci --silent --no-audit --no-fund
	@touch $@

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

.venv/.product: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python .tools/bin/python .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q models backend dashboard
	@touch $@

.venv/.development: .venv/.product
	$(UV) pip install --quiet --python .venv --constraint constraints.txt --group dev
	@touch $@
