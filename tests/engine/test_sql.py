import subprocess
import sys

# DuckDB looks for Jupyter once in a process, so this one has to look like a kernel from its start.
IN_JUPYTER = """
import sys, types
shell = types.SimpleNamespace(config={"IPKernelApp": {}})
sys.modules["IPython"] = types.ModuleType("IPython")
sys.modules["IPython"].get_ipython = lambda: shell
sys.modules["ipywidgets"] = None
import duckdb, pytest
with pytest.raises(duckdb.Error, match="ipywidgets"):
    duckdb.connect().execute("set enable_progress_bar = false")
from unsupervised_core.engine.sql import query
print(query("select 6 * 7 as it").to_pylist())
"""


def test_queries_work_in_jupyter_without_ipywidgets():
    done = subprocess.run([sys.executable, "-c", IN_JUPYTER], capture_output=True, text=True)
    assert done.stdout == "[{'it': 42}]\n", done.stderr
