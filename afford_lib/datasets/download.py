"""Fetching datasets. Each is built in a hidden folder, and moved into place only when whole."""

import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path

import filelock

from afford_lib.datasets import agd20k, instructpart
from afford_lib.errors import InputError, tell
from afford_lib.storage.files import StrPath, data_folder

AGD20K_URL = "https://drive.google.com/uc?id=1OEz25-u1uqKfeuyCqy7hmiOv7lIWfigk"
INSTRUCTPART_REPOSITORY = "zifuwan/InstructPart"


def download_agd20k(folder: StrPath | None = None, url: str = AGD20K_URL) -> Path:
    """Fetch AGD20K (Luo et al., 2022) into `folder`, by default $AFFORD_DATA/AGD20K."""

    def fetch(staging: Path) -> Path:
        import gdown

        archive, unpacked = staging / "archive.zip", staging / "unpacked"
        if not archive.exists():
            gdown.download(url, str(archive), resume=True, use_cookies=False)
        shutil.rmtree(unpacked, ignore_errors=True)
        try:
            with zipfile.ZipFile(archive) as content:
                content.extractall(unpacked)
        except zipfile.BadZipFile:
            archive.unlink()
            raise
        if (setting := agd20k.find_setting(unpacked)) is None:
            archive.unlink()
            raise InputError("the archive has no Seen/trainset")
        return setting.parent if setting != unpacked else setting

    return _install("AGD20K", folder, url, fetch, lambda path: bool(agd20k.find_setting(path)))


def download_instructpart(folder: StrPath | None = None, endpoint: str | None = None) -> Path:
    """Fetch InstructPart (Wan et al., 2025) into `folder`, by default $AFFORD_DATA/InstructPart."""

    def splits(path: Path) -> list[Path]:
        holders = sorted(masks.parent for masks in path.rglob("masks/") if any(masks.iterdir()))
        return [split for split in holders if instructpart.find_split(split) == split]

    def fetch(staging: Path) -> Path:
        import huggingface_hub

        # snapshot_download would return a half-filled folder if the hub were out of reach.
        hub, files = huggingface_hub.HfApi(endpoint=endpoint), staging / "files"
        for name in hub.list_repo_files(INSTRUCTPART_REPOSITORY, repo_type="dataset"):
            if not (files / name).is_file():
                hub.hf_hub_download(
                    INSTRUCTPART_REPOSITORY, name, repo_type="dataset", local_dir=files
                )
        for archive in files.rglob("*.zip"):
            with zipfile.ZipFile(archive) as content:
                content.extractall(archive.parent)
        if not (found := splits(files)):
            raise InputError("it has no folder with images/ and masks/")
        tops = {split.relative_to(files).parts[:1] for split in found}
        enclosing = files.joinpath(*tops.pop()) if len(tops) == 1 else files
        return files if enclosing.name in ("test", "train") else enclosing

    source = INSTRUCTPART_REPOSITORY
    target = _install("InstructPart", folder, source, fetch, lambda path: bool(splits(path)))
    for split in splits(target):
        if missing := instructpart.missing_from(split):
            tell(f"{split.relative_to(target.parent)}: {missing}")
    return target


def _install(
    name: str,
    folder: StrPath | None,
    source: str,
    fetch: Callable[[Path], Path],
    is_dataset: Callable[[Path], bool],
) -> Path:
    target = Path(folder or data_folder() / name).expanduser().absolute()
    staging = target.with_name(f".{target.name}.partial")
    target.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists() and any(target.iterdir()):
            if not is_dataset(target):
                raise InputError(f"{target} holds other files; choose an empty folder.")
            return target
        staging.mkdir(exist_ok=True)
        try:
            whole = fetch(staging)
        except Exception as error:  # each download library has errors of its own
            raise InputError(
                f"Cannot download {name} from {source}: {error}. "
                f"Call again to resume, or unpack it by hand into {target}."
            ) from error
        if target.exists():
            target.rmdir()
        whole.rename(target)
        shutil.rmtree(staging)
    return target
