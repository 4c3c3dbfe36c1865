"""Plain arguments as stores hold them. Each kind must stay readable."""

import json

import torch

from samebits_daemon.torch_core.values import decode

STORED = """[
    {"instance": [{"list": [1, 2]}, ":Point:x,y", true]},
    {"instance": [{"dict": [["a", 2]]}, "collections:Counter:", false]},
    {"instance": [200, "http:HTTPStatus:", false]},
    {"defaultdict": [{"dict": []}, "list"]},
    {"defaultdict": [{"dict": []}, {"value": 7}]},
    {"packed": {"list": [{"tensor": 0}, {"list": [2, 1]}, null, null]}}
]"""


def test_containers_with_a_class():
    point, counts, status, lists, sevens, packed = (
        decode(node, [torch.ones(3)], torch.device("cpu"), {}) for node in json.loads(STORED)
    )
    assert (point.y, counts.total(), status.name, lists[0], sevens[0]) == (2, 2, "OK", [], 7)
    assert (len(packed.data), packed.batch_sizes.tolist()) == (3, [2, 1])
