"""Who may call the daemon and read its pages: tokens and TLS."""

import hashlib
import hmac
import logging
import re
import ssl
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import grpc

from samebits._address import Address
from samebits.errors import InvalidRequestError

log = logging.getLogger(__name__)

_SHORTEST_TOKEN = 16
# Any call that does not match needs an operator, so that a new call is safe by default.
_READS = re.compile(
    r"/samebits\.v1\.SamebitsService/(Get|List|Watch|Diff)\w+|/grpc\.reflection\.\w+\.\w+/\w+"
)
_HEALTH = "/grpc.health.v1.Health/Check"


class Role(IntEnum):
    NOBODY = 0
    READER = 1
    OPERATOR = 2


@dataclass(frozen=True, kw_only=True)
class Security:
    """The `[security]` table of the settings."""

    tls_certificate: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None  # if set, clients need a certificate that it signed
    operator_token_file: Path | None = None
    read_token_file: Path | None = None
    insecure: bool = False

    @property
    def has_tokens(self) -> bool:
        return bool(self.operator_token_file or self.read_token_file)

    def allows(self, address: Address) -> bool:
        """Whether results may be served at this address."""
        return address.loopback or self.insecure or (self.has_tokens and bool(self.tls_key))

    def check(self, listen: Address) -> None:
        """Raise InvalidRequestError if the settings are inconsistent or unsafe for this address."""
        if bool(self.tls_certificate) != bool(self.tls_key):
            raise InvalidRequestError("security: tls_certificate and tls_key go together")
        if self.tls_client_ca and not self.tls_key:
            raise InvalidRequestError("security: tls_client_ca needs tls_certificate and tls_key")
        if not self.allows(listen):
            needs = {"TLS": self.tls_key, "a token": self.has_tokens}
            lacks = " and ".join(name for name, given in needs.items() if not given)
            raise InvalidRequestError(
                f"{listen} is not a loopback address, so gRPC needs {lacks}: set that under"
                " [security], listen on 127.0.0.1, or give --insecure if you trust the network"
            )
        self.tokens()
        self.tls_context()

    def tokens(self) -> dict[bytes, Role]:
        """Return each token's role, keyed by its hash.

        Hashes have one length and are not secret.
        """
        readers, operators = map(_read_tokens, (self.read_token_file, self.operator_token_file))
        if readers & operators:
            raise InvalidRequestError("security: a read-only token is an operator's token too")
        return dict.fromkeys(readers, Role.READER) | dict.fromkeys(operators, Role.OPERATOR)

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.tls_certificate or not self.tls_key:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _read(self.tls_certificate), _read(self.tls_key)  # for a message that names the file
        try:
            context.load_cert_chain(self.tls_certificate, self.tls_key, password="")
        except ssl.SSLError as error:
            raise InvalidRequestError(
                f"security: {self.tls_certificate} and {self.tls_key} are not a certificate and"
                f" its unencrypted key, in PEM ({error.reason or 'unreadable'})"
            ) from None
        if self.tls_client_ca:
            try:
                context.load_verify_locations(cadata=_read(self.tls_client_ca).decode("latin-1"))
            except (ssl.SSLError, ValueError, TypeError):
                problem = f"security: {self.tls_client_ca} holds no certificate in PEM"
                raise InvalidRequestError(problem) from None
            context.verify_mode = ssl.CERT_REQUIRED
        return context


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidRequestError(f"security: cannot read {path}: {error.strerror}") from None


def _hashed(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _read_tokens(path: Path | None) -> set[bytes]:
    """Read one token from each line, so that an old and a new token can both be valid."""
    if path is None:
        return set()
    lines = [line.strip() for line in _read(path).decode("utf-8-sig", "replace").splitlines()]
    for number, line in enumerate(lines, 1):
        if line and not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", line):
            raise InvalidRequestError(
                f"security: {path}, line {number}: a token is at least {_SHORTEST_TOKEN} printable"
                " ASCII characters, with no spaces. `openssl rand -hex 32` makes one"
            )
    if not any(lines):
        raise InvalidRequestError(f"security: {path} holds no token")
    return {_hashed(line) for line in lines if line}


class Guard(grpc.ServerInterceptor):
    """Authorises gRPC calls and page requests. `update` loads new tokens and certificates."""

    def __init__(self, security: Security, http: Address) -> None:
        self._http = http
        self.update(security)

    def update(self, security: Security) -> None:
        """Load the tokens and certificates. On InvalidRequestError, nothing has changed."""
        tokens, tls = security.tokens(), security.tls_context()
        certificate = None
        if security.tls_certificate and security.tls_key:
            pair = (_read(security.tls_key), _read(security.tls_certificate))
            ca = _read(security.tls_client_ca) if security.tls_client_ca else None
            certificate = grpc.ssl_server_certificate_configuration([pair], ca)
        self._security, self._tokens, self.tls, self._certificate = (
            security,
            tokens,
            tls,
            certificate,
        )

    def bind(self, server: grpc.Server, address: Address) -> int:
        if (first := self._certificate) is None:
            return server.add_insecure_port(str(address))
        credentials = grpc.dynamic_ssl_server_credentials(
            first, lambda: self._certificate or first, bool(self._security.tls_client_ca)
        )
        return server.add_secure_port(str(address), credentials)

    def role(self, authorization: str) -> Role:
        if not (tokens := self._tokens):
            return Role.OPERATOR
        offered = _hashed(_token_in(authorization))
        # Every token is compared, each in constant time.
        matching = [role for known, role in tokens.items() if hmac.compare_digest(known, offered)]
        return max(matching, default=Role.NOBODY)

    def may_read_pages(self, authorization_header: str) -> bool:
        return self._security.allows(self._http) and self.role(authorization_header) >= Role.READER

    def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Any],
        details: grpc.HandlerCallDetails,
    ) -> Any:
        role = self.role(str(dict(details.invocation_metadata).get("authorization", "")))
        reads = _READS.fullmatch(details.method) or details.method.startswith("/grpc.health.")
        if details.method == _HEALTH or role >= (Role.READER if reads else Role.OPERATOR):
            return continuation(details)

        def refuse(_request: object, context: grpc.ServicerContext) -> Any:
            if role is Role.NOBODY:
                why = "the daemon wants a token that it knows: set SAMEBITS_TOKEN"
                context.abort(grpc.StatusCode.UNAUTHENTICATED, why)
            why = (
                f"this token may only read: {details.method.rpartition('/')[2]} needs an operator's"
            )
            context.abort(grpc.StatusCode.PERMISSION_DENIED, why)

        # A stream handler answers without waiting for a request or reading one.
        return grpc.stream_stream_rpc_method_handler(refuse)


def _token_in(authorization: str) -> str:
    """Return the bearer token, or the Basic password that a browser sends."""
    scheme, _, value = authorization.strip().partition(" ")
    if scheme.lower() != "basic":
        return value.strip() if scheme.lower() == "bearer" else ""
    try:
        return b64decode(value).decode().partition(":")[2]
    except ValueError:
        return ""
