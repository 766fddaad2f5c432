"""The user's model endpoint."""

import os
from dataclasses import dataclass, field

from hyperloom.errors import InputError

VARIABLES = ("OPENAI_API_KEY", "OPENAI_BASE_URL")
DEFAULT_MODEL = "gpt-5-mini"
OPENAI_URL = "https://api.openai.com/v1"
NO_KEY = "none"
"""Clients insist on a key, though a local server needs none."""


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    key: str = field(repr=False)

    @staticmethod
    def is_set() -> bool:
        return any(os.environ.get(name, "").strip() for name in VARIABLES)

    @classmethod
    def from_environment(cls, model: str | None) -> "Endpoint":
        key, url = (os.environ.get(name, "").strip() for name in VARIABLES)
        if not cls.is_set():
            raise InputError("no model endpoint: set OPENAI_API_KEY, or OPENAI_BASE_URL for your own server")
        if url and not url.startswith(("http://", "https://")):
            raise InputError("OPENAI_BASE_URL must start with http:// or https://")
        if not (key.isascii() and key.isprintable()):
            raise InputError("OPENAI_API_KEY holds a character that no key has")
        return cls(url or OPENAI_URL, model or DEFAULT_MODEL, key or NO_KEY)
