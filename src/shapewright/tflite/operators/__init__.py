"""The table of builtin ops: what each is in ONNX, and where it stores the sizes that the solver decides.

There are no shape rules here. Where ONNX has no equivalent, the nodes have the op's shapes and mix the
same axes, and a comment says so.
"""

from . import control_flow, elementwise, indexing, layout, products, windows  # noqa: F401 (they register)
