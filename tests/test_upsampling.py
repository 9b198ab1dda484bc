"""Coarse light under fine textures."""

import numpy as np
import pytest

from plantpose_addon.core.synthesis.upsampling import CoarseRender, Surfaces, lit

FINE = (48, 64)
COARSE = (13, 17)
PLAIN = 0.4


def surfaces(colour, depth):
    normal = np.broadcast_to(np.float32([0, 0, 1]), colour.shape)
    return Surfaces(colour.astype(np.float32), normal, depth.astype(np.float32))


def coarse_render(irradiance, depth, highlight=0.0):
    """Plain surfaces under this light (h, w), with a highlight on all of them."""
    colour = np.full((*COARSE, 3), PLAIN)
    diffuse = (colour * irradiance[..., None]).astype(np.float32)
    glossy = np.full_like(diffuse, highlight)
    is_glossy = np.full(COARSE, highlight > 0)
    return CoarseRender(surfaces(colour, depth), diffuse + glossy, diffuse, glossy, is_glossy)


def is_right_of(share, shape):
    """Whether each pixel's centre lies right of a vertical line at this share of the width."""
    height, width = shape
    return np.tile((np.arange(width) + 0.5) / width > share, (height, 1))


@pytest.mark.parametrize("highlight", [0.0, 0.3])
def test_a_texture_tints_the_diffuse_light_and_not_a_highlight(rng, highlight):
    texture = rng.random((*FINE, 3))
    coarse = coarse_render(np.full(COARSE, 2.0), np.ones(COARSE), highlight)
    light = lit(surfaces(texture, np.ones(FINE)), coarse)
    assert light == pytest.approx(2 * texture + highlight, abs=0.005)


def test_light_does_not_cross_from_one_surface_to_another(rng):
    for share in rng.uniform(0.2, 0.8, 20):
        is_near = is_right_of(share, COARSE)
        coarse = coarse_render(np.where(is_near, 1.0, 0.1), np.where(is_near, 0.5, 1.0))
        is_near = is_right_of(share, FINE)
        light = lit(surfaces(np.ones((*FINE, 3)), np.where(is_near, 0.5, 1.0)), coarse)
        assert np.abs(light[..., 0] - np.where(is_near, 1.0, 0.1)).mean() < 0.002


def test_the_sky_is_as_the_fine_render_saw_it(rng):
    sky = 5 * rng.random((*FINE, 3))
    coarse = coarse_render(np.ones(COARSE), np.where(is_right_of(0.5, COARSE), np.inf, 1.0))
    is_sky = is_right_of(0.5, FINE)
    light = lit(surfaces(sky, np.where(is_sky, np.inf, 1.0)), coarse)
    assert light[is_sky] == pytest.approx(sky[is_sky])
    assert np.isfinite(light).all()
