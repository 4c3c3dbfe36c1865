"""A client's token and TLS files, from its arguments or else from the environment."""

import os
import re
from pathlib import Path
from typing import TypedDict

import grpc

from samebits._address import Address
from samebits.errors import InvalidRequestError

_SWITCH = {"true": True, "on": True, "yes": True, "1": True}
_SWITCH |= {"false": False, "off": False, "no": False, "0": False}


class Credentials(TypedDict, total=False):
    """Each defaults to an environment variable: `tls_ca` to SAMEBITS_TLS_CA, and so on."""

    token: str | None
    token_file: str | os.PathLike[str] | None
    tls: bool | None  # default: on if a TLS file is given, or a token goes beyond loopback
    tls_ca: str | os.PathLike[str] | None  # default: the public authorities
    tls_certificate: str | os.PathLike[str] | None  # with tls_key, for mutual TLS
    tls_key: str | os.PathLike[str] | None


class Access:
    """The metadata that is sent with every call, and the channel's TLS credentials."""

    def __init__(self, address: Address, given: Credentials) -> None:
        for name in given.keys() - Credentials.__annotations__.keys():
            raise InvalidRequestError(f"unknown argument {name!r}")
        self._given: dict[str, object] = {k: v for k, v in given.items() if v is not None}
        token = self._token()
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        ca, key, certificate = map(self._pem, ("tls_ca", "tls_key", "tls_certificate"))
        if bool(key) != bool(certificate):
            raise InvalidRequestError("mutual TLS needs both tls_certificate and tls_key")
        tls = bool(ca or key or (token and not address.loopback))
        if switch := str(self._setting("tls")).strip().lower():
            if switch not in _SWITCH:
                raise InvalidRequestError(f"tls takes true or false, not {switch!r}")
            tls = _SWITCH[switch]
        self.tls = grpc.ssl_channel_credentials(ca, key, certificate) if tls else None

    def _setting(self, name: str) -> object:
        return self._given.get(name, os.environ.get(f"SAMEBITS_{name.upper()}", ""))

    def _read(self, name: str) -> bytes | None:
        if not (path := self._setting(name)):
            return None
        try:
            return Path(str(path)).expanduser().read_bytes()
        except OSError as error:
            raise InvalidRequestError(f"cannot read {name} {path}: {error.strerror}") from None

    def _pem(self, name: str) -> bytes | None:
        if (pem := self._read(name)) is not None and b"-----BEGIN " not in pem:
            raise InvalidRequestError(f"{name} {self._setting(name)} is not a PEM file")
        return pem

    def _token(self) -> str:
        from_file = "token_file" in self._given or not self._setting("token")
        if from_file and "token" not in self._given:
            lines = (self._read("token_file") or b"").decode("utf-8-sig", "replace").split()
            token = lines[0] if lines else ""
        else:
            token = str(self._setting("token")).strip()
        if not re.fullmatch("[!-~]*", token):  # gRPC's own error would print the token
            raise InvalidRequestError("a token holds only printable ASCII, with no spaces")
        return token
