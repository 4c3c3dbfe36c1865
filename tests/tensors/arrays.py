import numpy as np

from samebits_daemon.tensors.results import Output


def result(values, dtype="float32", name="output"):
    array = np.ascontiguousarray(values, dtype=dtype)
    return {name: Output(array.dtype.name, array.shape, array.tobytes())}
