"""The grip controller on an apple-shaped fruit of several weights, and the time to rank grasps.

python benchmarks/grip.py

The least force that holds a fruit is found by loosening the grip until it slides by 1 mm or turns
by 3°. Its weight over the friction coefficient is less, as that leaves out the torque on the pads.
The jolt pulls the held fruit down by 1.5 times its weight, rising and falling over 0.24 s.
"""

import math
import time
from contextlib import suppress

import numpy as np

from plantpose_addon.core.estimation.estimate import Estimate
from plantpose_addon.core.geometry.transforms import from_Rt, transform
from plantpose_addon.core.synthesis.colliders import convex_pieces
from plantpose_addon.formats.categories import load_category
from plantpose_addon.picking.grasps import rank_grasps
from plantpose_addon.picking.gripper import Gripper
from plantpose_addon.picking.motion import Planner
from plantpose_addon.picking.robot import Robot
from plantpose_addon.picking.simulation import Failed, Scene, Simulation

_COS_HALF_TURN = math.cos(math.radians(1.5))
TABLE = np.array([0.0, 0, 1, 0])


def lying(name):
    category = load_category(name)
    T = from_Rt(t=(0.38, 0, -category.mesh.bounds[0, 2]))
    return Estimate(category, T, np.zeros((category.space.lattice.count, 3)))


def lifted(fruit, mass, seed=0):
    robot = Robot(Gripper.for_category(fruit.category))
    planner = Planner(robot, np.zeros((0, 3)), fruit.mesh().vertices)
    motion = planner.plan(rank_grasps(fruit, robot.gripper, TABLE), np.array([0, 0.38]))
    pieces = [transform(fruit.T_camera_fruit, piece) for piece in convex_pieces(fruit.shape())]
    simulation = Simulation(robot, Scene(pieces, mass), np.random.default_rng(seed))
    simulation.take(motion)
    simulation.hold(3)
    return simulation


def steady_force(simulation):
    simulation.require_held("dropped")
    return np.mean([row[1] for row in simulation.forces[-50:]])


def least_force(simulation):
    force, data, fruit = steady_force(simulation), simulation.data, simulation.fruit
    place, turn = data.xipos[fruit].copy(), data.xquat[fruit].copy()
    simulation.control.command = lambda: force
    with suppress(Failed):
        while (
            math.dist(data.xipos[fruit], place) < 0.001
            and data.xquat[fruit] @ turn > _COS_HALF_TURN
        ):
            force *= 0.99
            simulation.hold(0.1)
    return force


def survives_jolt(simulation, mass, dynamic):
    simulation.control.use_dynamic, simulation.bruising = dynamic, math.inf
    try:
        for share in np.sin(np.linspace(0, np.pi, 24)) ** 2:
            simulation.data.xfrc_applied[simulation.fruit, 2] = -1.5 * 9.81 * mass * share
            simulation.hold(0.01)
        simulation.hold(0.5)
        simulation.require_held("dropped")
    except Failed as failure:
        return str(failure)
    return "held"


if __name__ == "__main__":
    apple = lying("apple")
    for grams in (40, 100, 200, 300):
        mass = grams / 1000
        runs = [lifted(apple, mass) for _ in range(3)]
        force = steady_force(runs[2])
        least, sliding = least_force(runs[2]), 9.81 * mass / 0.8
        print(
            f"{grams} g: {force:.2f} N, {force / least:.2f} × least, {force / sliding:.2f} × mg/μ"
        )
        static, full = (survives_jolt(runs[dynamic], mass, dynamic) for dynamic in (False, True))
        print(f"  Jolted: static {static}, full {full}", end="")
        print(f", with a peak of {runs[1].peak:.1f} N")
    cloud = np.random.default_rng(0).uniform((0.1, -0.3, -0.001), (0.7, 0.3, 0), (50_000, 3))
    for name in ("apple", "lime", "banana"):
        fruit, times = lying(name), []
        for _ in range(20):
            began = time.perf_counter()
            grasps = rank_grasps(fruit, Gripper.for_category(fruit.category), TABLE, cloud)
            times.append(time.perf_counter() - began)
        print(
            f"{name}: {len(grasps)} grasps among 50,000 points in {1000 * np.median(times):.1f} ms"
        )
