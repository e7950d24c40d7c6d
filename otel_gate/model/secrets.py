"""What a step tells the store about its conversation's secrets."""

KnownSecrets = tuple[str, ...]
