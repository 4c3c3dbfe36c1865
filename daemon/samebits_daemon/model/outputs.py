"""The names of a result's outputs: returned tensors, returned text and changed state."""

_AFTER = " after the call"
_UPDATE = "the update of "
_TEXT = "the text of "


def state_name(tensor: str) -> str:
    """Name an input, a weight or any other tensor that the call changed."""
    return tensor + _AFTER


def update_name(tensor: str) -> str:
    """Name the difference between a tensor's new and old value."""
    return _UPDATE + tensor


def text_name(output: str) -> str:
    """Name the digest of a string that the call returned."""
    return _TEXT + output


def gradient_name(tensor: str) -> str:
    return f"gradient of {tensor}"


def is_state(name: str) -> bool:
    return name.endswith(_AFTER) or is_update(name)


def is_update(name: str) -> bool:
    return name.startswith(_UPDATE)


def is_text(name: str) -> bool:
    return name.startswith(_TEXT)


def is_logits(name: str) -> bool:
    """As Hugging Face names them, such as `output['logits']` and `output['start_logits']`."""
    return "logits" in name and is_returned_tensor(name)


def is_returned_tensor(name: str) -> bool:
    return not (is_state(name) or is_text(name))


def infinities_name(output: str) -> str:
    """Among an output's flips: how many of its elements became infinite, or finite."""
    return f"infinities of {output}"


def size_name(output: str) -> str:
    """Among an output's flips: how many elements it gained or lost."""
    return f"size of {output}"
