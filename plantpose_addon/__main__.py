"""`python -m plantpose_addon`, which is how `torchrun` starts the command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
