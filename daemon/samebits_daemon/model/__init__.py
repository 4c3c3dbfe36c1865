"""The product's words as frozen dataclasses, beside the public ones in `samebits.records`."""
