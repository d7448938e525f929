"""Argument parsing that also accepts the Dataform CLI's flag spellings, so that existing scripts keep working."""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from typing import NoReturn

from airflow_sqlx.errors import SqlxError, did_you_mean

_BOOLEANS = ("true", "false")
_SECONDS = {"": 0.001, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+(?:\.\d+)?) ?(ms|sec|s|min|m|h|d|$) ?"


class UsageError(SqlxError):
    """The command's arguments are invalid."""


class Parser(ArgumentParser):
    """A command's argument parser. It raises UsageError instead of exiting, and suggests a flag for a typo."""

    def __init__(self, prog: str, description: str) -> None:
        # An abbreviation could turn a typo into --full-refresh.
        super().__init__(prog, usage="%(prog)s [PROJECT] [flags]", description=description, allow_abbrev=False)

    def refuse(self, flag: str, reason: str) -> None:
        """Add a hidden Dataform CLI flag that fails with the reason why it is not supported."""

        def fail(_: str) -> NoReturn:
            raise ArgumentTypeError(f"not supported. {reason}")

        self.add_argument(flag, nargs="?", const="", type=fail, help=SUPPRESS)

    def read(self, argv: list[str]) -> Namespace:
        """Return the parsed arguments. Raise UsageError for an unknown or invalid one."""
        # Flags may stand between two positional arguments, of which the first is optional.
        parse = self.parse_known_intermixed_args if len(self._get_positional_actions()) == 2 else self.parse_known_args
        args, unknown = parse(self._normalize(argv))
        if unknown:
            word = unknown[0].partition("=")[0]
            self.error(f"unknown argument {word!r}.{did_you_mean(word, self._option_string_actions)}")
        return args

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}\nSee {self.prog} --help.")

    def _normalize(self, argv: list[str]) -> list[str]:
        """Rewrite `--fullRefresh`, `--no-full-refresh` and `--full-refresh true` for argparse. The last one wins."""
        words: list[str] = []
        for word in argv:
            if word in _BOOLEANS and words and self._is_switch(words[-1]):
                word = f"{words.pop()}={word}"
            elif word.startswith("--no-") and self._is_switch(negated := word.replace("--no-", "--", 1)):
                word = f"{negated}=false"
            flag, equals, value = word.partition("=")
            if re.fullmatch(r"--[\w-]+", flag):
                flag = re.sub("[A-Z]", lambda capital: f"-{capital[0].lower()}", flag)
            if self._is_switch(flag) and value in _BOOLEANS:
                words = [*words, flag] if value == "true" else [earlier for earlier in words if earlier != flag]
            else:
                words.append(flag + equals + value)
        return words

    def _is_switch(self, flag: str) -> bool:
        action = self._option_string_actions.get(flag)
        return action is not None and action.const is not None


def names(text: str) -> list[str]:
    """Parse a comma-separated list of names, none of which may be empty."""
    found = [name.strip() for name in text.split(",")]
    if not all(found):
        # An unset shell variable must not end up selecting every action.
        raise ArgumentTypeError(f"a name is empty in {text!r}")
    return found


def pair(text: str) -> tuple[str, str]:
    """Parse `name=value`."""
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise ArgumentTypeError(f"expected name=value, not {text!r}")
    return name.strip(), value


def pairs(text: str) -> list[tuple[str, str]]:
    """Parse a comma-separated list of `name=value`."""
    return [pair(part) for part in text.split(",") if part]


def duration(text: str) -> float:
    """Parse a duration such as `1h30m` into seconds. A bare number is milliseconds, as in the Dataform CLI."""
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))
    if not seconds or re.sub(_DURATION_PART, "", text):
        raise ArgumentTypeError(f"expected a duration such as 30s, 10m or 1h30m, not {text!r}")
    return seconds


def whole_number(text: str, least: int = 0, most: int = 65535) -> int:
    """Parse an integer from `least` to `most`, inclusive."""
    if not (text.isdecimal() and least <= int(text) <= most):
        raise ArgumentTypeError(f"expected a whole number from {least} to {most}, not {text!r}")
    return int(text)
