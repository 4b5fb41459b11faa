"""The ImageFolder layout of torchvision and Hugging Face `datasets`: FOLDER/split/class/image.

The images are those of the training table. A store without splits has no folders for them,
and in one without labels the clusters are the classes. A folder is named by its label and a file by
its id, percent-encoded where a character is not safe in a name.
"""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from unsupervised_core.errors import InputError
from unsupervised_core.export import ExportRequest
from unsupervised_core.export.training import TrainingTable
from unsupervised_core.labels.current import CurrentLabels
from unsupervised_core.labels.records import Work
from unsupervised_core.modalities import modality_of
from unsupervised_core.sources.records import hash_of
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.output_files import checked_target, is_input, replacing

# Some file system or other refuses these. Loaders skip a name that starts with `.` or `__`.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|%]|^[. ]|^_(?=_)|[. ]\Z')
_NAME_BYTES = 200  # of the 255 that a name may have, which leaves room for a hash and an ending


def export_image_folder(
    files: Files, manifest: Manifest, work: Work, request: ExportRequest, to: str
) -> tuple[int, list[str]]:
    """Copy the images into a new folder, and return their number and any notes for the user."""
    modality = modality_of(manifest.features.layout)
    if (content := modality.image_files(files)) is None:
        raise InputError(f"--layout imagefolder needs images, not {modality.plural}.")
    if CurrentLabels.of(files, work).task == "quantities":
        raise InputError("--layout imagefolder needs classes, and the labels are quantities.")
    target = _checked_folder(files, manifest, to)
    levels = [*(["split"] if work.splits else []), "label" if work.has_labels else "cluster"]
    counts: Counter[tuple[str, ...]] = Counter()  # of images, by their folders
    with content, replacing(target) as partial:
        partial.mkdir()
        table = TrainingTable(files, manifest, work, request, content)
        for row in (it for batch in table.batches() for it in batch.to_pylist()):
            folders, image = tuple(safe_name(str(row[it])) for it in levels), row["image"]
            name = safe_name(row["id"])
            name += "" if name.lower().endswith(tuple(image["endings"])) else image["endings"][0]
            if folders not in counts:
                _check_is_no_input(files, manifest, target.joinpath(*folders, name), to)
                # This fails for two labels that the file system takes for one, such as a and A.
                partial.joinpath(*folders).mkdir(parents=True)
            if (path := partial.joinpath(*folders, name)).exists():
                path = path.with_stem(f"{path.stem}~{_digest(row['id'])}")
            path.write_bytes(image["bytes"])
            counts[folders] += 1
    return counts.total(), table.notes() + _notes(counts, work)


def safe_name(text: str) -> str:
    """One part of a path, and another for each text. `unquote` reverses it, unless it was cut."""
    name = _UNSAFE.sub(lambda it: f"%{ord(it[0]):02X}" if it[0] in "._" else quote(it[0], ""), text)
    if 0 < len(name.encode()) <= _NAME_BYTES:
        return name
    return f"{name.encode()[:_NAME_BYTES].decode(errors='ignore')}~{_digest(text)}"


def _digest(text: str) -> str:
    return hash_of(text.encode()).hex()[:16]


def _checked_folder(files: Files, manifest: Manifest, to: str) -> Path:
    target = Path(to).expanduser().resolve()
    if "://" in to or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise InputError(f"--to cannot be {to}. Name a local folder that is new or empty.")
    return checked_target(files, manifest, to, [target.suffix.lower()])


def _check_is_no_input(files: Files, manifest: Manifest, image: Path, to: str) -> None:
    if is_input(files, manifest, image):
        raise InputError(
            f"{to} lies among the run's input, and the next run would read it. Choose another --to."
        )


def _notes(counts: Counter[tuple[str, ...]], work: Work) -> list[str]:
    splits, classes = {it[:-1] for it in counts}, {it[-1] for it in counts}
    notes = {
        "The store has no labels, so each cluster has a folder.": not work.has_labels,
        "Not every split has every class. torchvision numbers the classes of each folder apart, "
        "so compare their names.": len(counts) < len(splits) * len(classes),
    }
    return [note for note, applies in notes.items() if applies]
