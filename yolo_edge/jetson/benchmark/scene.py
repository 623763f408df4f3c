"""Frames to time a model on when the user gives none. They hold objects, since decode and NMS cost nothing without."""

from typing import List, Tuple

import cv2
import numpy as np

Point = Tuple[int, int]

_WHITE, _BLACK, _RED = (245, 245, 245), (20, 20, 20), (35, 30, 200)


def drawn_frames() -> List[np.ndarray]:
    """COCO's stop signs and clocks, and the sample model's shapes, at 1080p. Several, so that no cache holds all."""
    sky_to_ground = np.linspace(0, 1, 1080)[:, None, None] * np.array([-120, -70, -40]) + (200, 160, 130)
    scene = np.repeat(sky_to_ground.astype(np.uint8), 1920, axis=1)
    for column, x in enumerate(range(180, 1800, 300)):
        (_clock if column % 2 else _stop_sign)(scene, (x, 220 + 40 * (column % 3)), 90 + 8 * column)
        _polygon(scene, (x, 850), 120, (48, 4, 3)[column % 3], (60 + 30 * column, 230, 250 - 30 * column))
    return [np.roll(scene, 12 * step, axis=1) for step in range(8)]


def _on_circle(centre: Point, radius: float, turns: float) -> Point:
    angle = 2 * np.pi * turns
    return int(centre[0] + radius * np.sin(angle)), int(centre[1] - radius * np.cos(angle))


def _polygon(scene: np.ndarray, centre: Point, radius: float, sides: int, colour: Tuple[int, int, int]) -> None:
    corners = [_on_circle(centre, radius, (corner + 0.5) / sides) for corner in range(sides)]
    cv2.fillPoly(scene, [np.array(corners, np.int32)], colour, cv2.LINE_AA)


def _write(scene: np.ndarray, text: str, centre: Point, scale: float, colour: Tuple[int, int, int]) -> None:
    font, thickness = cv2.FONT_HERSHEY_SIMPLEX, max(int(4 * scale), 1)
    width, height = cv2.getTextSize(text, font, scale, thickness)[0]
    cv2.putText(scene, text, (centre[0] - width // 2, centre[1] + height // 2), font, scale, colour, thickness)


def _stop_sign(scene: np.ndarray, centre: Point, radius: int) -> None:
    cv2.line(scene, centre, (centre[0], centre[1] + 3 * radius), (90, 90, 90), 12)
    _polygon(scene, centre, radius, 8, _WHITE)
    _polygon(scene, centre, 0.93 * radius, 8, _RED)
    _write(scene, "STOP", centre, radius / 52, _WHITE)


def _clock(scene: np.ndarray, centre: Point, radius: int) -> None:
    _polygon(scene, centre, radius, 60, _BLACK)
    _polygon(scene, centre, 0.92 * radius, 60, _WHITE)
    for hour in range(1, 13):
        _write(scene, str(hour), _on_circle(centre, 0.75 * radius, hour / 12), radius / 170, _BLACK)
    for length, turns in ((0.45, 0.85), (0.65, 0.17)):
        cv2.line(scene, centre, _on_circle(centre, length * radius, turns), _BLACK, 6, cv2.LINE_AA)
