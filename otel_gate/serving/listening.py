"""The addresses and TLS settings of the servers: `serve`, `review` and `judge serve`."""

import ipaddress
import socket
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    def reaches(self, listener: "Address") -> bool:
        """Whether connecting to this address plainly arrives at `listener`."""
        if self.port != listener.port:
            return False
        targets, bound = _resolved(self.host), _resolved(listener.host)
        if any(address.is_unspecified for address in bound):
            return any(address.is_loopback or address.is_unspecified for address in targets)
        return not targets.isdisjoint(bound)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listen_address(text: str, setting: str) -> Address:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port is not None and parts.netloc == text and "@" not in text:
            return Address(parts.hostname, parts.port)
    except ValueError:
        pass
    raise SettingsError(f"{setting}: write HOST:PORT, such as 127.0.0.1:4317, 0.0.0.0:4317 or [::1]:4317")


def cannot_listen(setting: str, address: Address, error: Exception) -> SettingsError:
    cause = getattr(error, "strerror", error)
    return SettingsError(f"{setting}: cannot listen on {address} ({cause}); choose another with --{setting}")


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    certificate, key = settings.tls_cert, settings.tls_key
    if not certificate and not key:
        return None
    if not certificate or not key:
        raise SettingsError("tls_cert and tls_key are needed together")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # or an encrypted key would prompt
    except ssl.SSLError:
        raise SettingsError("tls_cert and tls_key must be a PEM certificate and its unencrypted key") from None
    except OSError as error:
        raise SettingsError(f"cannot read {certificate} or {key}: {error.strerror}") from None
    return context


def _resolved(host: str) -> set[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    try:
        return {ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()
