"""No grounding: Table 5's "entire image"."""

import numpy as np

from afford_lib.records import Plan, Region
from afford_lib.storage.images import ImageLike, fit, load_photo


def whole_photo(image: ImageLike, plan: Plan) -> list[Region]:
    """Take every object of the plan to fill the photo, unless nothing is to be done with any."""
    shape = load_photo(image).shape
    everything = np.ones(fit(shape, 64), bool)
    return [
        Region.on_photo(name, 1.0, everything, shape) for name in plan.objects if plan.sub_actions
    ]
