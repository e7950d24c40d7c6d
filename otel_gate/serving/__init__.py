"""What the HTTP servers and clients share: addresses, TLS and headers."""
