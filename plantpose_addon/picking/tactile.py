"""The wrench that a fingertip's sensor would measure, from MuJoCo's contacts on its pad."""

from typing import NamedTuple

import mujoco
import numpy as np

from ..core.arrays import Array

_MIN_TOTAL_FORCE = 1e-9


class PadContact(NamedTuple):
    """One contact on a pad, along the tool's axes. Its torque is about the pad's normal, Y."""

    normal_force: float
    force_x: float
    force_z: float
    torque: float
    x: float
    z: float


def pad_contact(
    data: mujoco.MjData, index: int, wrench: Array, *, R_robot_tool: Array, pad_is_first: bool
) -> PadContact:
    """The contact of this index, whose `wrench` (6,) is in the contact's own frame.

    MuJoCo gives the wrench that the first of a contact's two geoms puts on the second.
    """
    sign = 1 if pad_is_first else -1
    R_contact_robot = data.contact.frame[index].reshape(3, 3)
    force_x, force_y, force_z = (wrench[:3] @ R_contact_robot @ R_robot_tool * sign).tolist()
    normal_along_y = R_contact_robot[0] @ R_robot_tool[:, 1]
    x, _, z = (data.contact.pos[index] @ R_robot_tool).tolist()
    return PadContact(
        normal_force=abs(force_y),
        force_x=force_x,
        force_z=force_z,
        torque=float(wrench[3] * normal_along_y * sign),
        x=x,
        z=z,
    )


def fingertip_wrench(contacts: list[PadContact]) -> tuple[float, float, float, float]:
    """One pad's normal force, tangential forces and torque, about its centre of pressure."""
    if not contacts:
        return 0.0, 0.0, 0.0, 0.0
    if len(contacts) == 1:
        (contact,) = contacts
        return contact.normal_force, contact.force_x, contact.force_z, contact.torque

    normal_forces, forces_x, forces_z, torques, x, z = np.array(contacts).T
    total = max(normal_forces.sum(), _MIN_TOTAL_FORCE)
    levers_x = x - x @ normal_forces / total
    levers_z = z - z @ normal_forces / total
    torque = torques.sum() + levers_z @ forces_x - levers_x @ forces_z
    return normal_forces.sum(), forces_x.sum(), forces_z.sum(), torque
