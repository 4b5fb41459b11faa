PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# A library's idle threads would otherwise spin, on cores that other tests need.
PYTEST := OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest
# For two cores, since tests often wait for a server.
PROCESSES ?= 3

.PHONY: demo test test-quick soak test-installs check docs hooks bench pins

demo: .venv/.product  ## Organise scikit-learn's handwritten digits.
	$(BIN)/unsupervised demo --out demo-store

test: .venv/.dev  ## Run the tests. ARGS goes to pytest.
	$(BIN)/python -m compileall -q unsupervised_core flows
	$(PYTEST) --numprocesses $(PROCESSES) --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: .venv/.dev  ## Run the tests that are not marked slow.
	UNSUPERVISED_TEST_DATA=none $(PYTEST) -m "not slow" $(ARGS)

soak: .venv/.dev  ## Inject 200 faults, and damage every file of a store. SEEDS=17 replays one.
	$(PYTEST) --numprocesses 2 tests/campaign/soak.py $(ARGS)
	KILLS=20 $(PYTEST) tests/explore/test_server.py -k kill

test-installs: .venv/.dev  ## Install into empty environments, and use each.
	$(PYTEST) tests/install/environments.py $(ARGS)

check: .venv/.dev  ## Check style, types and layers.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs  ## Build the manual into site/, and check its links.
	$(BIN)/mkdocs build --strict

hooks: .venv/.dev .venv/.hooks  ## Have git run those checks before each commit.
	$(BIN)/pre-commit install

bench: .venv/.peers  ## Time k-means, the index and a whole job beside their peers.
	$(BIN)/python -m benchmarks.kmeans
	$(BIN)/python -m benchmarks.kmeans --suite shapes --peers
	$(BIN)/python -m benchmarks.kmeans --suite dask
	$(BIN)/python -m benchmarks.neighbors
	$(BIN)/python -m benchmarks.job

pins: .venv/.dev  ## Write constraints.txt again. ARGS=--upgrade moves to newer versions.
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra s3 --group dev --group docs --group hooks --group peers \
		--output-file constraints.txt $(ARGS) pyproject.toml

.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(INSTALL) --editable .
	touch $@

# One dependency group of pyproject.toml each.
.venv/.dev .venv/.docs .venv/.hooks .venv/.peers .venv/.reference: .venv/.%: .venv/.product
	$(INSTALL) --group $*
	touch $@
