"""Exporting a function, and running the file under ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import shapetape as st
from shapetape._core.trees import flatten


class Exported:
    def __init__(self, function, example, folder):
        self.function, self.path = function, folder / "model.onnx"
        st.export(function, example, self.path)
        onnx.checker.check_model(self.path, full_check=True)
        self.model = onnx.load(self.path, load_external_data=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(self.path, options)

    @property
    def operators(self):
        return {node.op_type for node in self.model.graph.node}

    def __call__(self, *arguments):
        tensors = [x for x in flatten(arguments)[0] if isinstance(x, st.Tensor)]
        names = [x.name for x in self.session.get_inputs()]
        return self.session.run(None, {name: x.numpy() for name, x in zip(names, tensors, strict=True)})

    def check(self, *arguments, tolerance=1e-4):
        """The file gives what the function gives."""
        expected = [x for x in flatten(self.function(*arguments))[0] if x is not None]
        for got, wanted in zip(self(*arguments), expected, strict=True):
            wanted = (wanted if isinstance(wanted, st.Tensor) else st.tensor(wanted)).numpy()
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), tolerance, tolerance)
