"""Where fruit are attached, and the wood that joins them."""

import numpy as np

from ...arrays import Array
from ...geometry.mesh import Mesh, joined
from ...geometry.transforms import transform
from ...texture.backgrounds import paint_surface
from ..scene_spec import Body, Material


def stem_position(body: Body) -> Array:
    """The end (3,) of a fruit's stem, in the world's frame."""
    assert body.fruit is not None
    along_skin = body.fruit.category.skin_coordinates[:, 0]
    return transform(body.T_world_body, body.mesh.vertices[along_skin.argmax()])


def wooden_body(rods: list[Mesh], rng: np.random.Generator) -> Body:
    """Twigs or a bunch's crown, as one body of dark wood."""
    dark_wood = paint_surface("wood", rng, side=32) // 2
    return Body(joined(rods), Material(dark_wood))
