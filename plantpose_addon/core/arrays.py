"""The array type of all signatures. Shapes and dtypes are given in the docstrings."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
