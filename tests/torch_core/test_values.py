"""Containers keep their class when they are frozen."""

import collections
import enum
import itertools
import json
import typing

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_sequence

from samebits_daemon.torch_core.classes import current_classes
from samebits_daemon.torch_core.ops import tensors_in
from samebits_daemon.torch_core.values import decode, encode


class Pair(typing.NamedTuple):
    first: object
    second: object


class Row(list):
    pass


class Options(dict):
    def __init__(self, *items):
        super().__init__(*items)
        self.__dict__ = self


class Scaled(dict):
    def __init__(self, items, scale=1):
        super().__init__(items)
        self.scale = scale


class Colour(enum.StrEnum):
    RED = "red"


CLASSES = current_classes()


def thawed(value, device="cpu"):
    tensors = []
    text = json.dumps(encode(value, "input 0", lambda x, _: tensors.append(x) or len(tensors) - 1))
    return decode(json.loads(text), [x.to(device) for x in tensors], torch.device(device), CLASSES)


def described(value):
    if isinstance(value, collections.abc.Mapping):
        items = [(key, described(item)) for key, item in value.items()]
        return type(value), items, getattr(value, "default_factory", None)
    return type(value), list(map(described, value)) if isinstance(value, tuple | list) else value


def containers(items):
    mappings = [dict, Options, collections.OrderedDict, collections.Counter, collections.UserDict]
    mappings += [
        lambda x: collections.defaultdict(list, x),
        lambda x: collections.defaultdict(None, x),
    ]
    return (
        st.builds(Pair, items, items)
        | st.builds(
            lambda kind, x: kind(x),
            st.sampled_from([tuple, list, Row]),
            st.lists(items, max_size=3),
        )
        | st.builds(
            lambda kind, x: kind(x),
            st.sampled_from(mappings),
            st.dictionaries(st.sampled_from("abc"), items),
        )
    )


@given(st.recursive(st.integers() | st.sampled_from(Colour), containers, max_leaves=8))
def test_any_nest_of_containers_keeps_its_classes(value):
    assert described(thawed(value)) == described(thawed(thawed(value))) == described(value)


def test_torchs_own_tuples_keep_their_class():
    assert type(thawed(torch.ones(2).max(0))) is torch.return_types.max


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_cpu():
    packed = thawed(pack_sequence([torch.ones(1), torch.ones(2)], enforce_sorted=False), "meta")
    assert [part.device.type for part in packed] == ["meta", "cpu", "meta", "meta"]
    assert packed.batch_sizes.tolist() == [2, 1]


def test_tensors_are_found_in_any_mapping():
    assert len(list(tensors_in([collections.UserDict(x=torch.ones(1))]))) == 1


def test_a_constant_default_is_frozen_and_each_key_gets_its_own():
    size = 2
    table = thawed(thawed(collections.defaultdict(lambda: torch.zeros(size))))
    table["a"] += 1
    assert table["b"].tolist() == [0, 0]


def test_any_other_default_fails_by_name_and_only_when_it_is_needed():
    vocabulary = collections.defaultdict(lambda: len(vocabulary))
    for factory in (vocabulary.default_factory, itertools.count().__next__, lambda: torch.rand(1)):
        table = thawed(collections.defaultdict(factory, known=1))
        assert table["known"] == 1
        with pytest.raises(TypeError, match=r"input 0 is a defaultdict .* cannot be frozen"):
            table["other"]


def test_a_container_that_would_come_back_changed_is_refused():
    assert thawed(Scaled({"a": 1})).scale == 1
    with pytest.raises(TypeError, match="input 0 is a Scaled, which cannot be frozen"):
        thawed(Scaled({"a": 1}, scale=2))


def test_a_class_from_inside_a_function_is_made_again_only_if_it_has_no_methods():
    class Late(collections.namedtuple("Late", "x")):
        def twice(self):
            return 2 * self.x

    assert thawed(collections.namedtuple("Point", "x y")(1, 2)).y == 2
    with pytest.raises(TypeError, match=r"is a .*Late, .* define it at the top of a file"):
        thawed(Late(1))


def test_stored_inputs_cannot_name_a_function_to_call(tmp_path):
    for name in ("os:mkdir:", "pathlib:Path:"):
        with pytest.raises(TypeError, match="a class that importing the workload file does not"):
            decode({"instance": [str(tmp_path / "made"), name, False]}, [], None, {})
    assert list(tmp_path.iterdir()) == []
