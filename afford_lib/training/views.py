"""The fixed augmented views of a photo on which the text-conditioned head trains."""

from dataclasses import dataclass

import numpy as np

from afford_lib.storage.images import Photo, resize_photo

# (side in pixels, smallest share of the photo's sides, mirrored). Small views stand for the
# crops of small objects that the head gets in a cluttered scene.
RECIPE = ((448, 1.0, False), (448, 0.55, True), (224, 1.0, True), (224, 0.6, False))


@dataclass(frozen=True)
class View:
    side: int
    window: tuple[float, float, float, float]  # left, top, right, bottom, from 0 to 1
    mirrored: bool

    def cut(self, picture: np.ndarray) -> np.ndarray:
        height, width = picture.shape[:2]
        left, top, right, bottom = (np.array(self.window) * (width, height, width, height)).astype(
            int
        )
        part = picture[top : max(bottom, top + 1), left : max(right, left + 1)]
        return np.ascontiguousarray(part[:, ::-1] if self.mirrored else part)

    def pixels(self, photo: Photo) -> np.ndarray:
        return resize_photo(self.cut(photo.pixels), (self.side, self.side))


def views_of(photo: Photo) -> list[View]:
    """Seeded by the photo, so that its samples and all runs share one set of cached features."""
    rng = np.random.default_rng(int(photo.key[:8], 16))
    views = []
    for side, smallest, mirrored in RECIPE:
        size = rng.uniform(smallest, min(1, smallest + 0.3), 2)
        corner = (1 - size) * rng.uniform(0.2, 0.8, 2)
        views.append(View(side, (*corner, *(corner + size)), mirrored))
    return views
