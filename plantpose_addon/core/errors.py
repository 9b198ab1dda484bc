"""The one exception that interfaces show to users as a message, without a traceback."""

from collections.abc import Mapping, Sequence


class PlantPoseError(Exception):
    """A fault in the input or the environment. The message names the cause.

    `parameters` are the keywords of the job that can put it right. Each interface has its own
    names for them: a keyword in Python is an option in a terminal and a field in Blender.
    """

    def __init__(self, message: str, *, parameters: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.parameters = tuple(parameters)

    def __str__(self) -> str:
        return self.describe({parameter: f"`{parameter}`" for parameter in self.parameters})

    def describe(self, names: Mapping[str, str]) -> str:
        """The message, and then those of its parameters that an interface has a name for."""
        known = [names[parameter] for parameter in self.parameters if parameter in names]
        if not known:
            return self.message
        return f"{self.message} See {' or '.join(known)}."

    def about(self, subject: object) -> "PlantPoseError":
        """The same error, with the file or object that it concerns before its message."""
        return PlantPoseError(f"{subject}: {self.message}", parameters=self.parameters)
