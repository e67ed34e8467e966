"""The exercise's handwritten digits."""

from importlib import resources

import numpy as np
from numpy.typing import NDArray

__all__ = ["load_digits"]


def load_digits() -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Load the course's 5,000 handwritten digits, which ship with cbp.

    The rows are sorted by digit, so shuffle them before splitting off a test set. The images are
    from MNIST, by LeCun, Cortes and Burges, under CC BY-SA 3.0.

    Returns
    -------
    X : ndarray of shape (5000, 400)
        Each row is a 20 x 20 image in column-major order, with grey levels of about 0 to 1.
    y : ndarray of shape (5000,)
        The digits, from 0 to 9.
    """
    with (resources.files("cbp") / "data" / "digits.npz").open("rb") as file, np.load(file) as data:
        images, labels = data["images"], data["labels"]
    resize = _make_resize_matrix(28, 20)
    resized = resize @ images.transpose(0, 2, 1) @ resize.T / 255  # (image, column, row)
    return resized.reshape(len(resized), -1), labels.astype(np.int64)


def _make_resize_matrix(input_size: int, output_size: int) -> NDArray[np.float64]:
    """Return the (output_size, input_size) matrix of antialiased bicubic downsampling."""
    ratio = input_size / output_size
    centers = (np.arange(output_size) + 0.5) * ratio - 0.5
    pixels = np.arange(-input_size, 2 * input_size)
    distance = np.abs(centers[:, None] - pixels) / ratio
    # Keys' cubic, with a = -0.5
    near, far = (
        (1.5 * distance - 2.5) * distance**2 + 1,
        ((-0.5 * distance + 2.5) * distance - 4) * distance + 2,
    )
    weights = np.select([distance <= 1, distance < 2], [near, far])
    weights /= weights.sum(axis=1, keepdims=True)
    # Pixel indices outside the image are clamped to the edge.
    resize: NDArray[np.float64] = weights @ np.eye(input_size)[pixels.clip(0, input_size - 1)]
    return resize
