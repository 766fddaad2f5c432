"""Tells a key or a password from a setting: in the environment, and on a command line."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

HIDDEN = "***"
SHORTEST_SEARCHED = 6
"""A shorter key is hidden only after its name, since its letters turn up in any text."""

# Names are matched in capitals, with `_` between their words.
SURE_NAME = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|(^|_)(AUTH|AUTHORIZATION|COOKIE)(_|$)"
    r"|(API|ACCESS|ADMIN|AUTH|BEARER|HF|HUB|LICENSE|PRIVATE)_?(KEYS?|TOKEN)(_|\d|$)"
)
LIKELY_NAME = re.compile(r"(KEY|TOKEN|(^|_)PAT|_PASS|_PWD)[_\d]*$")
POSSIBLE_NAME = re.compile(r"(KEY|TOKEN|(^|_)PAT)(_|\d|$)")
SETTING_NAME = re.compile(
    r"^(SGLANG|SGL|VLLM|AITER|TRITON|TORCH[A-Z]*|PYTORCH|FLASHINFER|NCCL|RCCL|HIP|ROCM|CUDA)_"
    r"|(^|_)(PER|EOS|BOS|PAD|STOP|MASK|CACHE|SORT|INPUT|OUTPUT|PROMPT)_(KEY|TOKEN)$"
)
SWITCH = re.compile(r"|true|false|yes|no|on|off|none|auto", re.IGNORECASE)
NUMBERS = re.compile(r"([-+]?(\d{1,19}(\.\d*)?|\.\d+)(e[-+]?\d+|[kmg]i?b?)?([,; ]+|$))+", re.IGNORECASE)
ISSUED = re.compile(r"(?<![\w/.-])(?P<value>sk-[\w-]{16,}|(hf|gh[pousr])_[A-Za-z0-9]{20,}|github_pat_\w+)")
RANDOM = re.compile(r"^(?!/).*?([A-Za-z0-9]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3})")

_VALUE = r"""(?P<quote>\\?["'])?(?P<value>(?(quote).*?(?=(?P=quote)|$)|[^\s"';&|]+))"""
_SCHEME = r"((?i:bearer|basic|token)\s+)"
# In look-aheads, since one may hold another, as in `--env=API_KEY=x`.
NAMED_VALUES = (
    re.compile(rf"""(?<![\w-])(?=(?P<name>[\w-]+)\\?["']?\s*[=:]\s*{_SCHEME}?{_VALUE})"""),
    re.compile(rf"""(?<![\w-])(?=(?P<name>--?[\w-]+)["']?(\s|\\\n)+(?!--){_VALUE})"""),
)
BARE_KEYS = (
    ISSUED,
    re.compile(r"""\b(?i:bearer)\s+(?P<value>[^\s"']+)"""),
    re.compile(r"://[^\s/:]*:(?P<value>[^\s/]+)@"),
    re.compile(r"://(?P<value>[\w-]{16,})@"),
    re.compile(r"""(?<!\S)(-u|--user)[\s=]+["']?[^\s:]+:(?P<value>[^\s"']+)"""),
)


def is_secret(name: str, value: str) -> bool:
    """Engines name many settings after tokens and keys, so a name alone seldom decides."""
    if SWITCH.fullmatch(value) or NUMBERS.fullmatch(value):
        return False
    name = _in_capitals(name)
    if SURE_NAME.search(name) or (LIKELY_NAME.search(name) and not SETTING_NAME.search(name)):
        return True
    return bool(POSSIBLE_NAME.search(name) and (ISSUED.match(value) or RANDOM.match(value)))


def secrets_of(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if is_secret(name, value)}


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not is_secret(name, value)}


def shown_command(command: Sequence[str]) -> tuple[str, ...]:
    """The command with its keys hidden."""
    keys, words = keys_in(command), []
    for word, places in zip(command, _places_by_word(command), strict=True):
        is_hidden = [any(start <= index < end for start, end in places) for index in range(len(word))]
        marked = "".join("\0" if hide else char for char, hide in zip(word, is_hidden, strict=True))
        words.append(hide_keys(re.sub("\0+", HIDDEN, marked), keys))
    return tuple(words)


def keys_in(*commands: Sequence[str]) -> list[str]:
    """Those that a command could repeat in its output: its own, and the environment's."""
    found = {
        word[start:end]
        for command in commands
        for word, places in zip(command, _places_by_word(command), strict=True)
        for start, end in places
    }
    found.update(value for value in secrets_of(os.environ).values() if not value.startswith("/"))
    return sorted((key for key in found if len(key) >= SHORTEST_SEARCHED), key=len, reverse=True)


def hide_keys(text: str, keys: Sequence[str]) -> str:
    for key in keys:
        text = text.replace(key, HIDDEN)
    return text


def _places_by_word(command: Sequence[str]) -> Iterator[list[tuple[int, int]]]:
    for previous, word in zip(("", *command), command, strict=False):
        flag = previous if re.fullmatch(r"--?[\w.-]+", previous) else ""
        name, equals, value = word.partition("=")
        is_script = bool(re.fullmatch(r"-[a-z]*c", flag))
        if flag and not word.startswith("--") and _names_key(flag, word):
            yield [(0, len(word))]
        elif flag in ("-u", "--user") and re.fullmatch(r"[^\s:/]+:(?!//).+", word):
            yield [(word.index(":") + 1, len(word))]
        elif equals and not is_script and re.fullmatch(r"[\w.-]+", name) and _names_key(name, value):
            yield [(len(name) + 1, len(word))]
        else:
            yield _places_in(word)


def _places_in(text: str) -> list[tuple[int, int]]:
    """In a script, a header, JSON or a URL."""
    named = [match for pattern in NAMED_VALUES for match in pattern.finditer(text)]
    matches = [match for match in named if _names_key(match["name"], match["value"])]
    matches += [match for pattern in BARE_KEYS for match in pattern.finditer(text)]
    return [match.span("value") for match in matches if not re.fullmatch(r"\$\{?\w+\}?", match["value"])]


def _names_key(name: str, value: str) -> bool:
    """Hiding a value changes nothing that runs, so here a password of digits counts too."""
    is_pin = value.isdigit() and len(value) > 3 and bool(SURE_NAME.search(_in_capitals(name)))
    return is_pin or is_secret(name, value)


def _in_capitals(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").upper()
