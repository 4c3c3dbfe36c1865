"""The names of the forms of `variants`."""

INVARIANCES = ("batch", "padding", "cache", "training")  # what `invariant=` declares
DECLARED_FORMS = ("same_as", "row", *INVARIANCES)
DEFAULT_FORMS = (*DECLARED_FORMS, "served")  # what a user declared, or will run
WITHOUT_GRADIENTS = ("served", *INVARIANCES)  # these compare only outputs

_BATCH = "batch_"


def batch_form(size: int) -> str:
    return f"{_BATCH}{size}"


def batch_size(variant: str) -> int | None:
    return int(variant.removeprefix(_BATCH)) if variant.startswith(_BATCH) else None


def form_of(variant: str) -> str:
    """The entry of `Traits.variants` that gives this variant."""
    if variant in ("first_row", "last_row"):
        return "row"
    return "batch" if batch_size(variant) else variant
