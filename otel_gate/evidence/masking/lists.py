"""Loads `secrets.toml`."""

import tomllib
from importlib.resources import files

LISTS = tomllib.loads(files(__package__).joinpath("secrets.toml").read_text(encoding="utf-8"))


def words(name: str) -> frozenset[str]:
    return frozenset(LISTS["words"][name].split())
