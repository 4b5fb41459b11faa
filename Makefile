PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test check bench pins

demo: .venv/.product  ## Organise scikit-learn's handwritten digits.
	$(BIN)/unsupervised demo --out demo-store

test: .venv/.dev  ## Run the tests. ARGS goes to pytest.
	$(BIN)/python -m compileall -q unsupervised_core flows
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

check: .venv/.dev  ## Check style, types and layers.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peers  ## Time k-means and the index beside their peers.
	$(BIN)/python -m benchmarks.kmeans
	$(BIN)/python -m benchmarks.kmeans --suite shapes --peers
	$(BIN)/python -m benchmarks.kmeans --suite dask
	$(BIN)/python -m benchmarks.neighbors

pins: .venv/.product  ## Write constraints.txt again. ARGS=--upgrade moves to newer versions.
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra s3 --group dev --group peers --output-file constraints.txt $(ARGS) pyproject.toml

.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(INSTALL) --editable .
	touch $@

# One dependency group of pyproject.toml each.
.venv/.dev .venv/.peers .venv/.reference: .venv/.%: .venv/.product
	$(INSTALL) --group $*
	touch $@
