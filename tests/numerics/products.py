"""The graphs in `numerics/products/`, as text. `python -m tests.numerics.products` writes them.

They are kept as files because importing `onnx` would cost every worker a second.
"""

from pathlib import Path

import onnx

from unsupervised_core import numerics

FOLDER = Path(numerics.__file__).with_name("products")
TEXT = """
<ir_version: 8, opset_import: ["" : 13]>
product ({}[n, d] codes, {}[d, k] weights) => ({}[n, k] products) {{
    products = {}(codes, weights)
}}
"""
GRAPHS = {
    "uint8.onnx": TEXT.format("uint8", "int8", "int32", "MatMulInteger"),
    "float32.onnx": TEXT.format("float", "float", "float", "MatMul"),
    "float64.onnx": TEXT.format("double", "double", "double", "MatMul"),
}

if __name__ == "__main__":
    for name, text in GRAPHS.items():
        onnx.save(onnx.parser.parse_model(text), FOLDER / name)
