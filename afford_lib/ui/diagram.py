"""The method's three stages as a figure."""

from matplotlib.figure import Figure

from afford_lib.ui.figures import PhotoFigure

# What it is given, its name, the paper's way and ours.
_STAGES = (
    ("instruction", "reasoner", "a chat model (Eq. 1, 2)", "a small trained reader"),
    ("plan", "grounder", "SAM and CLIP (Eq. 3)", "a decoder, in one pass"),
    ("regions", "localizer", "DINO with WCB (Eq. 4)", "a head that reads text"),
)


def diagram() -> Figure:
    """From the instruction and the photo to the parts, in the paper and in the default."""
    figure = PhotoFigure((10, 1.45), dpi=100)
    axis = figure.add_axes((0, 0, 1, 1), xlim=(0, 10), ylim=(0, 1.45))
    axis.axis("off")
    box, arrow = {"boxstyle": "round,pad=0.5", "fc": "#eef1fa", "ec": "#445"}, {"arrowstyle": "->"}
    for index, given in enumerate([*(stage[0] for stage in _STAGES), "parts"]):
        left = 0.05 + 3.05 * index
        axis.annotate("", (left + 0.8, 0.5), (left, 0.5), arrowprops=arrow)
        axis.text(left + 0.38, 0.58, given, ha="center", size=9.5)
    for index, (_, name, papers, ours) in enumerate(_STAGES):
        x, lines = 1.97 + 3.05 * index, f"\npaper: {papers}\ndefault: {ours}"
        axis.text(x, 0.5, lines, ha="center", va="center", size=9, linespacing=1.6, bbox=box)
        axis.text(x, 0.66, name, ha="center", size=11, weight="bold")
        if index:
            axis.annotate("photo", (x, 0.9), (x, 1.25), ha="center", size=9.5, arrowprops=arrow)
    figure.set_label("The reasoner makes a plan, the grounder regions, and the localizer parts.")
    return figure
