"""The fruit objects that artists edit, with their lattices and previews."""
