"""The internal data types, as frozen dataclasses. The public ones are in `samebits.records`."""
