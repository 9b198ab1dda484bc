"""Where bodies start: over a table or a container's floor, held, in a bunch, or among leaves.

Each layout takes bodies at the origin. It returns them posed, with any props that it adds, and
the corners (2, 3) of the box in which the dynamic ones must come to rest.
"""
