"""HOST:PORT, as the client and the daemon both read it."""

import ipaddress
import re
from typing import NamedTuple

from samebits.errors import InvalidRequestError

DEFAULT_ADDRESS = "127.0.0.1:7447"

_FORM = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+(?:%\w+)?)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def loopback(self) -> bool:
        """Decided from the text alone: what a name resolves to can change."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def parse_address(text: str) -> Address:
    found = _FORM.fullmatch(text.strip().lower()) if isinstance(text, str) else None
    if found is None or int(found["port"]) > 65535:
        raise InvalidRequestError(
            f"{text!r} is not an address: write HOST:PORT, as in {DEFAULT_ADDRESS}"
        )
    return Address(found["v6"] or found["host"], int(found["port"]))
