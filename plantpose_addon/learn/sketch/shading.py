"""From a G-buffer to linear light: the floor, textures, and diffuse, indirect and glossy light."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..geometry import direction, look_along, unit
from ..sampler import Sampler
from .assets import AssetBank
from .lights import LIGHT_COUNT, SKY_LIGHTS, DistantLights, light_visibility, sample_lights
from .placement import horizontal_direction
from .raster import GBuffer
from .scenes import SceneBatch

_MAX_DEPTH_M = 20
# Rays that fall less steeply than this, or rise, meet the floor very far away.
_MIN_RAY_DESCENT = 1e-4
_MAX_FLOOR_ALBEDO = 0.9

# These three are in units of the category's length.
_MAX_FLOOR_DEPTH = 12
# Shadows are looked up this far off a mesh, so that it does not shade itself.
_NORMAL_OFFSET = 0.02
# The floor's bounce light grows with height at one over this, from its share at the floor.
_BOUNCE_HEIGHT = 0.2
_BOUNCE_AT_FLOOR = 0.4

# The albedo that tints light between meshes in a scene without fruit, and a grey added to any.
_DEFAULT_TINT = 0.2
_TINT_OFFSET = 0.1

# Schlick's approximation: the reflectance head-on, and what it gains at a grazing angle.
_FRESNEL_BASE = 0.04
_FRESNEL_GAIN = 0.25
# The sky's lights stand for wide patches, so their highlights are broad.
_MAX_SKY_SHININESS = 5


@dataclass(frozen=True, eq=False)
class _SurfacePoints:
    """What each pixel sees once the floor and the backdrop are added.

    `points` in metres, `normals` and `albedo` are (B, P, 3). `on_mesh` and `on_backdrop` (B, P)
    tell what the surface is, and the rest is floor, with the texture `floor_texture` (B, 1).
    """

    points: Tensor
    normals: Tensor
    albedo: Tensor
    on_mesh: Tensor
    on_backdrop: Tensor
    floor_texture: Tensor


@dataclass(frozen=True, eq=False)
class _AmbientLight:
    """The light that comes from no single direction.

    `floor_irradiance` (B, 1, 3) is what the lights give an open floor, `glow` (B, 1, 3) comes
    evenly from all around, and `sky_visibility` (B, P, 1) is each pixel's ambient occlusion term.
    """

    floor_irradiance: Tensor
    glow: Tensor
    sky_visibility: Tensor


def shade(
    scenes: SceneBatch, gbuffer: GBuffer, assets: AssetBank, sampler: Sampler
) -> tuple[Tensor, Tensor]:
    """Return linear light (B, P, 3), and the fruit ids (B, P) without what lies under the floor."""
    length = assets.category.length
    surface = _surface_points(scenes, gbuffer, assets, sampler)
    lights = sample_lights(sampler)
    normal_offset = surface.normals * surface.on_mesh[..., None] * _NORMAL_OFFSET * length
    shadow_points = surface.points - scenes.centre[:, None] + normal_offset
    visibility = light_visibility(scenes, shadow_points, lights, length)
    sky_visibility = visibility[:, SKY_LIGHTS].mean(dim=1)[..., None]

    # Wrap lighting stands for the light that enters the skin and softens the terminator.
    wrap = sampler.uniform(0, 0.2, shape=(1, 1))
    cosine = (lights.directions @ surface.normals.mT + wrap).clamp_(min=0) / (1 + wrap)
    # Tensors (B, K, P) are the largest here, so they are multiplied in place.
    incident = visibility.mul_(cosine)
    diffuse = incident.mT @ lights.colours

    floor_irradiance = (lights.directions[..., 2:] * lights.colours).sum(dim=1, keepdim=True)
    glow = floor_irradiance * sampler.uniform(0.02, 0.7, shape=(1, 1)) ** 2
    ambient = _AmbientLight(floor_irradiance, glow, sky_visibility)
    diffuse += _glow_and_floor_bounce(surface, ambient, assets, sampler)
    diffuse += _interreflection(surface, ambient, _target_colours(scenes, assets), sampler)
    specular = _specular(
        surface, gbuffer.rays, lights=lights, incident=incident, ambient=ambient, sampler=sampler
    )
    light = surface.albedo * diffuse + specular

    backdrop_brightness = sampler.uniform(0.15, 1.2, shape=(1, 1))
    backdrop_light = surface.albedo * floor_irradiance * backdrop_brightness
    light = torch.where(surface.on_backdrop[..., None], backdrop_light, light)
    return light, gbuffer.fruit_ids * surface.on_mesh


def _surface_points(
    scenes: SceneBatch, gbuffer: GBuffer, assets: AssetBank, sampler: Sampler
) -> _SurfacePoints:
    """Add a floor that ends at a random edge, with a backdrop beyond, and look up the textures."""
    length = assets.category.length
    origin = scenes.cameras.position[:, None]
    floor_depth = (-origin[..., 2] / gbuffer.rays[..., 2].clamp(max=-_MIN_RAY_DESCENT)).abs()
    on_mesh = gbuffer.depth < floor_depth
    depth = gbuffer.depth.minimum(floor_depth).clamp(max=_MAX_DEPTH_M)
    points = origin + gbuffer.rays * depth[..., None]

    edge_normal = horizontal_direction(sampler, shape=(1,))
    edge_distance = length * sampler.uniform(0.45, 4, shape=(1,))
    is_past_edge = (points * edge_normal).sum(dim=2) > edge_distance
    is_past_floor = is_past_edge | (floor_depth > _MAX_FLOOR_DEPTH * length)

    textures = sampler.choice(assets.textures["surface"], shape=(2,))
    floor_texture, backdrop_texture = textures.split(1, dim=1)
    background_texture = torch.where(is_past_floor, backdrop_texture, floor_texture)
    background_uv = _background_uv(
        scenes, gbuffer.rays, points=points, is_past_floor=is_past_floor, sampler=sampler
    )
    albedo = assets.colours(
        torch.where(on_mesh, gbuffer.texture, background_texture),
        torch.where(on_mesh[..., None], gbuffer.uv, background_uv),
    )
    brightness = sampler.normal(0.2, shape=(1, 1)).exp()
    tint = sampler.normal(0.1, shape=(1, 3)).exp()
    background_albedo = (albedo * brightness * tint).clamp(max=_MAX_FLOOR_ALBEDO)

    up = torch.eye(3, device=sampler.device)[2]
    return _SurfacePoints(
        points=points,
        normals=torch.where(on_mesh[..., None], gbuffer.normals, up),
        albedo=torch.where(on_mesh[..., None], albedo, background_albedo),
        on_mesh=on_mesh,
        on_backdrop=is_past_floor & ~on_mesh,
        floor_texture=floor_texture,
    )


def _background_uv(
    scenes: SceneBatch, rays: Tensor, *, points: Tensor, is_past_floor: Tensor, sampler: Sampler
) -> Tensor:
    """Texture coordinates (B, P, 2). The floor is tiled, and the backdrop faces the camera."""
    # The up vector is drawn, and a constant in its place would change every seed's sketches.
    up = direction(sampler.angle(), sampler.uniform(1, 1))
    tile_axes = look_along(up, sampler.vector())[:, :2]
    log_tile_size = sampler.uniform(-2.3, -0.2, shape=(1, 1))
    log_stretch = sampler.normal(0.08, shape=(1, 2))
    floor_uv = points @ tile_axes.mT / (log_tile_size + log_stretch).exp()

    cameras = scenes.cameras
    in_image = rays @ cameras.R_camera_world.mT[..., :2] * cameras.focal[:, None, None]
    backdrop_uv = in_image * sampler.uniform(0.1, 0.8, shape=(1, 2))
    shift = sampler.uniform(0, 1, shape=(1, 2))
    return torch.where(is_past_floor[..., None], backdrop_uv, floor_uv) + shift


def _upward_share(surface: _SurfacePoints) -> Tensor:
    """The share (B, P, 1) of each surface's hemisphere that lies above the horizon."""
    return surface.normals[..., 2:] / 2 + 0.5


def _glow_and_floor_bounce(
    surface: _SurfacePoints, ambient: _AmbientLight, assets: AssetBank, sampler: Sampler
) -> Tensor:
    """The irradiance (B, P, 3) from the glow above, and from the floor below."""
    floor_colour = assets.mean_colours[surface.floor_texture]
    floor_light = floor_colour * (ambient.floor_irradiance + ambient.glow)
    height = surface.points[..., 2:] / (_BOUNCE_HEIGHT * assets.category.length)
    unshadowed_share = (_BOUNCE_AT_FLOOR + height).clamp(0, 1)
    bounce = floor_light * unshadowed_share * sampler.uniform(0.4, 1, shape=(1, 1))
    upward = _upward_share(surface)
    return ambient.glow * upward * ambient.sky_visibility + bounce * (1 - upward)


def _target_colours(scenes: SceneBatch, assets: AssetBank) -> Tensor:
    """The mean albedo (B, 1, 3) of each scene's target."""
    colours = assets.mean_colours.new_full((len(scenes.centre), 1, 3), _DEFAULT_TINT)
    colours[scenes.targets.scene, 0] = assets.mean_colours[scenes.targets.texture]
    return colours


def _interreflection(
    surface: _SurfacePoints, ambient: _AmbientLight, target_colours: Tensor, sampler: Sampler
) -> Tensor:
    """The irradiance (B, P, 3) that the fruit throws back to where it hides the sky."""
    hidden_share = (1 - ambient.sky_visibility) * _upward_share(surface)
    strength = sampler.uniform(0.05, 0.3, shape=(1, 1))
    return hidden_share * (_TINT_OFFSET + target_colours) * ambient.floor_irradiance * strength


def _specular(
    surface: _SurfacePoints,
    rays: Tensor,
    *,
    lights: DistantLights,
    incident: Tensor,
    ambient: _AmbientLight,
    sampler: Sampler,
) -> Tensor:
    """Phong highlights (B, P, 3). It overwrites `incident` (B, K, P), each light's irradiance."""
    towards_camera = -unit(rays)
    view_cosine = (surface.normals * towards_camera).sum(dim=2, keepdim=True).clamp(0, 1)
    mesh_gloss = sampler.uniform(0.1, 1.6, shape=(1,))
    floor_gloss = sampler.uniform(-1.5, 1, shape=(1,)).clamp(min=0)
    gloss = torch.where(surface.on_mesh, mesh_gloss, floor_gloss)
    fresnel = gloss[..., None] * (_FRESNEL_BASE + _FRESNEL_GAIN * (1 - view_cosine) ** 5)

    shininess = sampler.uniform(1, 4, shape=(1, 1)).exp().repeat(1, LIGHT_COUNT, 1)
    shininess[:, SKY_LIGHTS] = shininess[:, SKY_LIGHTS].clamp(max=_MAX_SKY_SHININESS)
    reflected = 2 * view_cosine * surface.normals - towards_camera
    incident *= (lights.directions @ reflected.mT).clamp_(min=0).pow_(shininess)
    highlights = incident.mT @ (lights.colours * (shininess + 2) / 2)
    return fresnel * (highlights + ambient.glow * ambient.sky_visibility)
