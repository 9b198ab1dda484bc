"""PLANTPose: the 6D pose and shape of fruit in a photo.

This package is both a Blender extension and a library. Importing it loads neither bpy nor torch.
"""

__version__ = "0.4.0"


def register() -> None:
    from . import registration

    registration.register()


def unregister() -> None:
    from . import registration

    registration.unregister()
