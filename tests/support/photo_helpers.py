"""Photographs with a known surface. Pixels are (H, W, 3) sRGB in [0, 1]."""

import numpy as np
from PIL import Image, ImageFilter

COURSE = 30
BRICK = 70
CLAY = (0.55, 0.3, 0.22)


def grain(width, height, seed=0, radius=1):
    """(H, W), with a deviation of 1."""
    white = np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8)
    soft = np.asarray(Image.fromarray(white).filter(ImageFilter.GaussianBlur(radius)), float)
    return (soft - soft.mean()) / soft.std()


def stone(width=320, height=256, seed=0):
    return np.array([0.5, 0.45, 0.4]) * (1 + 0.12 * grain(width, height, seed)[..., None])


def joints(width, height):
    y, x = np.mgrid[:height, :width] + 11
    return (y % COURSE < 5) | ((x + y // COURSE * BRICK // 2) % BRICK < 5)


def wall(width=320, height=256, mortar=0.7, seed=0):
    """Bricks that each have their own shade, under a sun at the upper left."""
    y, x = np.mgrid[:height, :width] + 11
    shades = np.random.default_rng(seed).uniform(0.85, 1.15, (99, 99))
    shade = shades[y // COURSE, (x + y // COURSE * BRICK // 2) // BRICK]
    is_joint = joints(width, height)
    colour = np.where(is_joint[..., None], mortar, shade[..., None] * CLAY)
    soft = Image.fromarray(np.uint8(~is_joint) * 255).filter(ImageFilter.GaussianBlur(1))
    down, right = np.gradient(np.asarray(soft) / 255)
    light = (1 + 1.6 * down + right).clip(0.3) ** 0.45
    return colour * (light * (1 + 0.04 * grain(width, height, seed)))[..., None]


def picture(pixels):
    return Image.fromarray(np.uint8(pixels.clip(0, 1) * 255 + 0.5))


def photographed(pixels, yaw, pitch, lens=28, size=(480, 360), distance=1.25):
    """Through a pinhole camera. Gives the picture, and where the surface's corners are in it."""
    height, width = pixels.shape[:2]
    cos, sin = np.cos([yaw, pitch]), np.sin([yaw, pitch])
    about_y = np.array([[cos[0], 0, sin[0]], [0, 1, 0], [-sin[0], 0, cos[0]]])
    about_x = np.array([[1, 0, 0], [0, cos[1], -sin[1]], [0, sin[1], cos[1]]])
    pose = about_x @ about_y
    pose[:, 2] = 0, 0, distance * width * lens / 28
    focal = lens / 43.27 * np.hypot(*size)
    camera = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])
    forward = camera @ pose @ np.array([[1, 0, -width / 2], [0, 1, -height / 2], [0, 0, 1]])
    back = np.linalg.inv(forward)
    data = (back / back[2, 2]).flatten()[:8]
    photo = picture(pixels).transform(size, Image.PERSPECTIVE, data, Image.BICUBIC)
    corners = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]]) @ forward.T
    return photo, corners[:, :2] / corners[:, 2:]
