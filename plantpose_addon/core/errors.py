"""The one exception that interfaces show to users as a message, without a traceback."""


class PlantPoseError(Exception):
    """A fault in the input or the environment. The message names the cause."""
