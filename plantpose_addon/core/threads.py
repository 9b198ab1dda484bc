"""Keeping small linear algebra on one thread, where waking others costs more than it saves."""

import scipy.linalg  # noqa: F401  # The controller only sees the BLAS libraries loaded before it.
from threadpoolctl import ThreadpoolController

# A decorator that limits BLAS to one thread while the function runs.
one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")
