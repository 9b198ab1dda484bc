"""The grip controller on an apple-shaped fruit of several weights, and the time to rank grasps.

python benchmarks/grip.py

The controller is told the true friction of 0.8. The least force that holds a fruit is found by
loosening the grip until it slides by 1 mm or rotates by 3°. Its weight over the friction
coefficient is less, as that leaves out the torque on the pads.
The jolt pulls the held fruit down by 1.5 times its weight, rising and falling over 0.24 s.
"""

import math
import time
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.geometry.transforms import from_Rt
from plantpose_addon.core.synthesis.colliders import convex_pieces
from plantpose_addon.formats.categories import load_category
from plantpose_addon.picking.arm import load_arm
from plantpose_addon.picking.execution import Executor
from plantpose_addon.picking.friction import Fingertip
from plantpose_addon.picking.grasps import rank_grasps
from plantpose_addon.picking.grip import COMMAND_HZ
from plantpose_addon.picking.gripper import Gripper
from plantpose_addon.picking.motion import MotionPlanner
from plantpose_addon.picking.robot import Robot
from plantpose_addon.picking.simulation import (
    PickFailed,
    SimulatedFruit,
    SimulatedScene,
    Simulation,
)

TABLE = np.array([0.0, 0, 1, 0])
PLACE = np.array([0, 0.38])
GRAVITY = 9.81

MAX_SLIDE = 0.001
# The dot product of two quaternions is the cosine of half the angle between them.
MIN_QUATERNION_DOT = math.cos(math.radians(3 / 2))
JOLT_IN_WEIGHTS = 1.5


def fruit_on_table(name):
    """The category's base mesh, resting on the table in front of the arm."""
    category = load_category(name)
    T_robot_fruit = from_Rt(t=(0.38, 0, -category.mesh.bounds[0, 2]))
    return Estimate(category, T_robot_fruit, np.zeros((category.space.lattice.count, 3)))


def lifted(fruit, mass, seed=0):
    """A simulation in which the fruit has been picked up, and held still for three seconds."""
    # The gripper has no least force, which would hide the controller's for a light fruit.
    gripper = Gripper(replace(Gripper.load("wsg-32").description, force_n=(0, 50)))
    robot = Robot(load_arm(), gripper)
    planner = MotionPlanner(robot)
    grasps = rank_grasps(fruit, robot.gripper, TABLE)
    plan = planner.plan(grasps, fruit.mesh().vertices, obstacles=np.zeros((0, 3)), place=PLACE)
    scene = SimulatedScene(
        [SimulatedFruit(convex_pieces(fruit.shape()), fruit.T_camera_fruit, mass)]
    )
    simulation = Simulation(robot, scene, np.random.default_rng(seed), home=planner.home)
    Executor(simulation).pick_up(plan)
    simulation.hold(seconds=3)
    return simulation


def steady_force(simulation):
    """The mean grip force over the last second."""
    assert Executor(simulation).is_holding()
    return np.mean([sample.grip_force for sample in simulation.force_log[-COMMAND_HZ:]])


def least_force(simulation):
    """The grip force at which the fruit starts to slip."""
    force = steady_force(simulation)
    # These are views, which follow the simulation.
    position = simulation.data.xipos[simulation.fruit_bodies[0]]
    quaternion = simulation.data.xquat[simulation.fruit_bodies[0]]
    start_position = position.copy()
    start_quaternion = quaternion.copy()

    def is_still():
        slide = math.dist(position, start_position)
        return slide < MAX_SLIDE and quaternion @ start_quaternion > MIN_QUATERNION_DOT

    simulation.controller.command = lambda: force
    with suppress(PickFailed):
        while is_still():
            force *= 0.99
            simulation.hold(seconds=0.1)
    return force


def jolt(simulation, mass, *, use_dynamic_force):
    """Pull the held fruit down. The result is "held" or "dropped"."""
    simulation.controller.use_dynamic_force = use_dynamic_force
    peak_pull = JOLT_IN_WEIGHTS * GRAVITY * mass
    for fraction in np.sin(np.linspace(0, np.pi, 24)) ** 2:
        simulation.data.xfrc_applied[simulation.fruit_bodies[0], 2] = -peak_pull * fraction
        simulation.hold(seconds=0.01)
    simulation.hold(seconds=0.5)
    return "held" if Executor(simulation).is_holding() else "dropped"


def measure_grip(fruit, mass_g):
    mass = mass_g / 1000
    simulation = lifted(fruit, mass)
    force = steady_force(simulation)
    least = least_force(simulation)
    sliding = GRAVITY * mass / Fingertip().mu
    print(f"{mass_g} g: {force:.2f} N, {force / least:.2f} × least, {force / sliding:.2f} × mg/μ")

    static_outcome = jolt(lifted(fruit, mass), mass, use_dynamic_force=False)
    simulation = lifted(fruit, mass)
    full_outcome = jolt(simulation, mass, use_dynamic_force=True)
    print(
        f"  Jolted: static {static_outcome}, full {full_outcome}, "
        f"with a peak of {simulation.peak_forces[0]:.1f} N"
    )


def time_ranking(name, cloud):
    fruit = fruit_on_table(name)
    gripper = Gripper.load()
    seconds = []
    for _ in range(20):
        began = time.perf_counter()
        grasps = rank_grasps(fruit, gripper, TABLE, cloud)
        seconds.append(time.perf_counter() - began)
    median_ms = 1000 * np.median(seconds)
    print(f"{name}: {len(grasps)} grasps among {len(cloud):,} points in {median_ms:.1f} ms")


def main():
    apple = fruit_on_table("apple")
    for mass_g in (40, 100, 200, 300):
        measure_grip(apple, mass_g)
    table_cloud = np.random.default_rng(0).uniform((0.1, -0.3, -0.001), (0.7, 0.3, 0), (50_000, 3))
    for name in ("apple", "lime", "banana"):
        time_ranking(name, table_cloud)


if __name__ == "__main__":
    main()
