"""A subcommand's parser."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class _StoreOnce(argparse.Action):
    """Stores an option's value, and refuses a second one, which would drop the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest, None) is not None:
            raise argparse.ArgumentError(self, "it takes one value, but was given more than once")
        setattr(namespace, self.dest, values)


class Command:
    """A subcommand's parser. It notes which flags set each keyword, for naming them in errors."""

    def __init__(self, subparsers: Any, name: str, summary: str) -> None:
        self._parser = subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            argument_default=argparse.SUPPRESS,
        )
        self.flags: dict[str, str] = {}
        self._needs: dict[str, str] = {}
        self._parser.set_defaults(definition=self)

    def add(self, name: str, group: Any = None, *, needs: str = "", **settings: Any) -> None:
        """Add an argument. It has no effect without the keyword that it `needs`, if any."""
        settings.setdefault("action", _StoreOnce)
        action = (group or self._parser).add_argument(name, **settings)
        if not action.option_strings:
            return
        other = self.flags.get(action.dest)
        self.flags[action.dest] = f"{other} or {name}" if other else name
        if needs:
            self._needs[action.dest] = needs

    def parse_intermixed(self, words: Sequence[str]) -> dict[str, Any]:
        """The options in the words after the command's name, among which files may stand."""
        return vars(self._parser.parse_intermixed_args(words))

    def refuse_idle_options(self, options: Mapping[str, Any]) -> None:
        """Exit with the usage if an option was given without the one that it needs."""
        for keyword, needed in self._needs.items():
            if keyword in options and needed not in options:
                flag = self.flags[keyword]
                self._parser.error(f"{flag} has no effect without {self.flags[needed]}")

    def add_out(self, help: str) -> None:
        self.add("--out", type=Path, required=True, metavar="DIR", help=help)

    def one_of(self) -> Any:
        return self._parser.add_mutually_exclusive_group()
