"""The addresses that the sidecar listens on."""

import ipaddress
import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from otel_gate.errors import SettingsError


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def reaches(self, listener: "Address") -> bool:
        """Whether connecting to this address plainly arrives at `listener`."""
        if self.port != listener.port:
            return False
        targets, bound = _resolved(self.host), _resolved(listener.host)
        if any(address.is_unspecified for address in bound):
            return any(address.is_loopback or address.is_unspecified for address in targets)
        return not targets.isdisjoint(bound)


def listen_address(text: str, setting: str) -> Address:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port is not None and parts.netloc == text and "@" not in text:
            return Address(parts.hostname, parts.port)
    except ValueError:
        pass
    raise SettingsError(f"{setting}: write HOST:PORT, such as 127.0.0.1:4317, 0.0.0.0:4317 or [::1]:4317")


def _resolved(host: str) -> set[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    try:
        return {ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()
