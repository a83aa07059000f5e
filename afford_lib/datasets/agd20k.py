"""AGD20K as it unzips: {Seen,Unseen}/{trainset,testset}/<view>/<action>/<object>/<photo>."""

from dataclasses import dataclass
from pathlib import Path

from afford_lib.datasets.samples import Sample
from afford_lib.errors import InputError
from afford_lib.storage.images import list_photos

Pairing = tuple[str, str]  # action, object


@dataclass(frozen=True)
class WeakPhotos:
    """Training photos whose only labels are their folders' names."""

    exocentric: dict[Pairing, list[Path]]
    egocentric: dict[Pairing, list[Path]]

    @property
    def actions(self) -> tuple[str, ...]:
        return tuple(sorted({action for action, _ in self.exocentric}))

    @property
    def paths(self) -> list[Path]:
        views = (self.exocentric, self.egocentric)
        return [path for view in views for paths in view.values() for path in paths]


def find_setting(folder: Path) -> Path | None:
    """The folder that holds trainset/ or testset/. Above both settings, Seen is meant."""
    for candidate in (folder, folder / "Seen", folder / "AGD20K" / "Seen"):
        if any(candidate.glob("trainset/")) or any(candidate.glob("testset*/")):
            return candidate
    return None


def read_split(folder: Path) -> list[Sample]:
    """A testset or valset. Photos without a map are left out, as in LOCATE."""
    maps = {
        (pairing, path.stem): path
        for pairing, paths in _by_pairing(folder / "GT").items()
        for path in paths
    }
    return [
        Sample(
            image=path,
            instruction=f"{action} the {name}".replace("_", " "),
            mask=maps[(action, name), path.stem],
            action=action,
            objects=(name.replace("_", " "),),
            by_action=True,
            origin=str(path.relative_to(folder.parent)),
        )
        for (action, name), paths in _by_pairing(folder / "egocentric").items()
        for path in paths
        if ((action, name), path.stem) in maps
    ]


def read_trainset(setting: Path) -> WeakPhotos:
    exocentric = _by_pairing(setting / "trainset" / "exocentric")
    egocentric = _by_pairing(setting / "trainset" / "egocentric")
    if not exocentric:
        raise InputError(f"{setting} has no photos in trainset/exocentric/<action>/<object>/.")
    if alone := sorted(exocentric.keys() - egocentric.keys()):
        raise InputError(f"{setting}/trainset/egocentric has no photos for {'/'.join(alone[0])}.")
    return WeakPhotos(exocentric, egocentric)


def _by_pairing(view: Path) -> dict[Pairing, list[Path]]:
    groups: dict[Pairing, list[Path]] = {}
    for path in list_photos(view):
        if len(parts := path.parts[len(view.parts) :]) == 3:
            groups.setdefault((parts[0], parts[1]), []).append(path)
    return groups
