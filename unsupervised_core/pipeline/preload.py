"""Imported by the process that a local cluster's workers fork from, while the job is checked.

What it does here, no worker has to do in the middle of a stage.
"""

import gc
from importlib import import_module

gc.disable()
import_module("unsupervised_core.pipeline.stages")
import_module("unsupervised_core.numerics.compiled").load_compiler()
import_module("pyarrow").array([0])  # Arrow looks for pandas on its first conversion.
gc.freeze()  # A worker's collections then skip these objects, and leave their pages shared.
gc.enable()
