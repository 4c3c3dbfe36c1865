import pytest

from pytest_samebits.options import options_of
from samebits import InvalidRequestError


@pytest.mark.parametrize(("given", "meant"), [(True, True), ("True", True), ("false", False)])
def test_share_gpus_is_a_switch_in_a_marker_or_in_text(request, given, meant):
    request.node.add_marker(pytest.mark.samebits(share_gpus=given))
    assert options_of(request.node) == {"share_gpus": meant}


def test_share_gpus_takes_no_other_word(request):
    request.node.add_marker(pytest.mark.samebits(share_gpus="never"))
    with pytest.raises(InvalidRequestError, match="must be true or false, not 'never'"):
        options_of(request.node)
