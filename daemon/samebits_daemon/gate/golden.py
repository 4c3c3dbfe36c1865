"""A golden folder: a file of expected results for each kind of device, and the inputs they share.

A gate often runs as root, so the folder is data only. It names workloads and never carries code.
"""

import os
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from samebits.errors import InvalidRequestError
from samebits.records import Check, Device, FlagValue
from samebits_daemon.model.captures import Digest, Text, parse_index
from samebits_daemon.model.cases import Case, Suite
from samebits_daemon.model.configs import parse_flags
from samebits_daemon.sweep.planning.sources import BUILT_IN, built_in_suite
from samebits_daemon.tensors.blob_store import BlobStore

FORMAT = 1
_TENSORS = "tensors"
_DIGEST = re.compile(r"[0-9a-f]{32}")


class GoldenSuite(Struct, kw_only=True, omit_defaults=True):
    name: Text
    version: Text
    index: str = ""  # a capture's list of ops; "" for a built-in suite

    def suite(self) -> Suite:
        """Raises ValueError if this samebits cannot run it as it was recorded."""
        if not self.index:
            if BUILT_IN.get(self.name) != self.version:
                raise ValueError(f"it is for another version of the suite {self.name}")
            return built_in_suite(self.name)
        source = self.index.encode()
        if not all(op.op.startswith("aten.") for op in parse_index(source).ops):
            raise ValueError(f"the capture {self.name} has ops that are not torch's own")
        return Suite(
            name=self.name, digest=self.version, path=self.name, source=source, is_capture=True
        )


class Expected(Struct, frozen=True, kw_only=True):
    """The result of one check of one case under one config."""

    case: Text  # its id
    check: Check
    config: Text
    digest: Digest
    seconds: Annotated[float, Meta(ge=0)]  # that one run took


class _Version(Struct):
    format: int


class Golden(Struct, kw_only=True):
    """What one kind of device, with its software, must compute."""

    format: int = FORMAT
    recorded_at: datetime
    device: Device  # one of those that it was recorded on
    card_counts: tuple[int, ...] = ()  # the GPUs of each node that it was recorded on
    suites: tuple[GoldenSuite, ...]
    configs: dict[Text, dict[Text, FlagValue]]
    cases: dict[Text, Case]  # by id
    results: Annotated[tuple[Expected, ...], Meta(min_length=1)]

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(file for case in self.cases.values() for file in case.files))

    def label(self, expected: Expected) -> str:
        case = self.cases[expected.case]
        return f"{case.workload} ({expected.check}, {case.dtype})"

    def require_usable(self) -> None:
        """Raises ValueError, with the reason."""
        for each in self.suites:
            each.suite()
        if any(
            parse_flags(flags) != flags or "compile" in flags for flags in self.configs.values()
        ):
            raise ValueError("it has flags that a gate never records")
        if not all(
            each.case in self.cases and each.config in self.configs for each in self.results
        ):
            raise ValueError("a result names a case or a config that it lacks")
        if not all(map(_DIGEST.fullmatch, self.files)):
            raise ValueError("a case names an input by something other than its digest")


class GoldenFolder:
    """Its methods raise InvalidRequestError for a folder or file that cannot be used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tensors = BlobStore(path.absolute() / _TENSORS)

    def file_for(self, device: Device) -> Path:
        return self.path / f"{device.vendor}-{device.peer_group}.json"

    def read(self, device: Device) -> Golden | None:
        """None if the folder has nothing for this kind of device with this software."""
        file = self.file_for(device)
        return _read(file) if os.path.lexists(file) else None

    def others(self, device: Device) -> list[Device]:
        """The kinds of device that it has of the same vendor, the newest first."""
        found = []
        for file in self.path.glob(f"{device.vendor}-*.json"):
            try:
                found.append(_read(file))
            except InvalidRequestError:
                continue
        return [each.device for each in sorted(found, key=lambda each: each.recorded_at)][::-1]

    def require_folder(self) -> None:
        try:
            os.scandir(self.path).close()
        except OSError as error:
            raise InvalidRequestError(
                f"cannot read the golden folder {self.path}: {error.strerror}"
            ) from None

    def write(self, golden: Golden, inputs: BlobStore) -> Path:
        """Adds a kind, or replaces it. A check that runs meanwhile sees the old file or the new."""
        self.path.mkdir(parents=True, exist_ok=True)
        if any(suite.index for suite in golden.suites):  # as private as the capture's weights
            self.path.chmod(0o700)
        for digest in golden.files:
            if not self.tensors.is_whole(digest):
                self.tensors.put_file(Path(inputs.path(digest)))
        file = self.file_for(golden.device)
        draft = file.with_name(f".{file.name}.{os.urandom(6).hex()}")
        try:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(golden), indent=1))
            return draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)

    def link_into(self, store: BlobStore, digests: Iterable[str]) -> None:
        """Runners add to their store, and rename damaged files. Neither may happen here."""
        for digest in digests:
            link = Path(store.path(digest))
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(self.tensors.path(digest))


def _read(file: Path) -> Golden:
    try:
        text = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if (version := msgspec.json.decode(text, type=_Version).format) != FORMAT:
            raise InvalidRequestError(f"it has format {version}, and this samebits reads {FORMAT}")
        golden = msgspec.json.decode(text, type=Golden)
        golden.require_usable()
    except OSError as error:
        raise InvalidRequestError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.DecodeError, InvalidRequestError) as error:
        raise InvalidRequestError(f"cannot use {file}: {error}") from None
    return golden
