"""A backend for Ulna that takes one kind of layer. docs/backend-tutorial.md walks through it."""

import numpy as np

from ulna.backends import Backend, BaseWorkload, Support
from ulna.layers import Softmax


class SoftmaxBackend(Backend):
    id = "MySoftmax"

    def supports(self, layer):
        if not isinstance(layer.descriptor, Softmax) or layer.descriptor.log:
            return Support(False, "it computes only Softmax")
        if any(x.dtype != np.int8 for x in (*layer.inputs, *layer.outputs)):
            return Support(False, "it takes only int8")
        return Support(True)

    def create_workload(self, data, info):
        return SoftmaxWorkload(data, info)


class SoftmaxWorkload(BaseWorkload):
    backend = "MySoftmax"
    kernel = "table"

    def __init__(self, data, info):
        super().__init__(data, info)
        # An element lies 0 to 255 steps below the largest, so every exponential can be made now.
        self.table = np.exp(-np.arange(256) * info.input_infos[0].scale * data.parameters.beta)

    def compute(self, inputs, outputs):
        axis, result = self.data.parameters.axis, outputs[0].info
        with inputs[0].map() as x, outputs[0].map() as y:
            weights = self.table[x.max(axis, keepdims=True).astype(int) - x]
            steps = weights / weights.sum(axis, keepdims=True) / result.scale
            y[...] = np.clip(np.rint(steps) + result.zero_point, -128, 127)
