"""A queue as Label Studio tasks, and the labelling config that fits them.

The person gets a choice among the classes with a field for a new one, a number field for
quantities, or a text field while there are no labels. Suggestions are Label Studio's predictions.
An image is linked where a browser can show it from where it lies, and otherwise embedded.
"""

import base64
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree
from zlib import crc32

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.job import without_secrets
from unsupervised_core.labels.queues.contents import Queue, thumbnails
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.streams import is_local

LABEL, NEW_LABEL = "label", "new_label"  # the names of the controls
ITEM_ID = "item_id"  # A flat export puts the task's own number in `id`.
_PICTURE_SIDE = 512
_MAX_INLINE_CHOICES = 12  # More choices go into a drop-down with a search.
_BROWSER_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".avif")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CHECKSUM = re.compile(r"  <!-- Written by unsupervised label pick \(([0-9a-f]{8})\)\. -->\n")


@dataclass(frozen=True)
class Form:
    """What a person sees and fills in."""

    display: str  # text, image or row
    choices: tuple[str, ...]
    is_quantity: bool

    @classmethod
    def of(cls, queue: Queue, choices: Sequence[str], is_quantity: bool) -> "Form":
        return cls(
            queue.display, tuple(it for it in choices if not _NOT_XML.search(it)), is_quantity
        )


def config(form: Form) -> str:
    view, add = ElementTree.Element("View"), ElementTree.SubElement
    tag = {"text": "Text", "image": "Image", "row": "Table"}[form.display]
    size = {"maxWidth": "640px"} if form.display == "image" else {}
    add(view, tag, {"name": form.display, "value": f"${form.display}", **size})
    about = {"name": LABEL, "toName": form.display}
    typed = about | {"rows": "1", "maxSubmissions": "1", "editable": "true"}
    if form.is_quantity:
        add(view, "Number", about, step="any")
    elif not form.choices:
        add(view, "TextArea", typed, placeholder="The label")
    else:
        layout = "inline" if len(form.choices) <= _MAX_INLINE_CHOICES else "select"
        choices = add(view, "Choices", about, choice="single", layout=layout)
        for label in form.choices:
            # In a value, $x is the task's field x, unless an invisible character parts the two.
            # An alias is what the annotation gets.
            shown = label.replace("$", "\N{WORD JOINER}$\N{WORD JOINER}")
            add(choices, "Choice", {"value": shown} | ({"alias": label} if shown != label else {}))
        add(view, "TextArea", typed | {"name": NEW_LABEL}, placeholder="Or a new label")
    ElementTree.indent(view)
    xml = ElementTree.tostring(view, encoding="unicode") + "\n"
    checksum = f"  <!-- Written by unsupervised label pick ({crc32(xml.encode()):08x}). -->\n"
    return xml.replace("<View>\n", f"<View>\n{checksum}", 1)


def is_unedited(path: Path) -> bool:
    """Whether a file is a labelling config as `config` wrote it."""
    checksum = _CHECKSUM.search(xml := path.read_text("utf-8", "replace") if path.is_file() else "")
    return bool(checksum and int(checksum[1], 16) == crc32(xml.replace(checksum[0], "").encode()))


def write_tasks(queue: Queue, form: Form, inputs: Sequence[str], path: Path) -> list[str]:
    """Write the tasks. Return what else a person must know to see them."""
    contents, notes = _task_contents(queue, inputs)
    max_bytes = SIZES.label_studio_bytes
    with path.open("wb") as stream:
        stream.write(b"[")
        for count, task in enumerate(_tasks(queue, form, contents)):
            line = json.dumps(task, ensure_ascii=False).encode()
            stream.write((b",\n" if count else b"\n") + line)
            if stream.tell() + len("\n]\n") > max_bytes:
                raise InputError(
                    f"Label Studio imports files of up to {max_bytes // 10**6} MB, which holds "
                    f"{count:,} of these tasks. Lower --budget to that."
                )
        stream.write(b"\n]\n")
    return notes


def _tasks(queue: Queue, form: Form, contents: Sequence[Any]) -> Iterator[dict[str, Any]]:
    choices = frozenset(form.choices)
    for item, content in zip(queue.items.to_pylist(), contents, strict=True):
        names = {"id": item["id"], ITEM_ID: item["id"], "key": item["key"]}
        task: dict[str, Any] = {
            "data": {form.display: content, **names, "cluster": item["cluster"]}
        }
        if (suggestion := item.get("suggestion")) is not None and form.is_quantity:
            task["predictions"] = [_prediction(form, "number", float(suggestion), None)]
        elif suggestion in choices:
            score = item.get("confidence")
            task["predictions"] = [_prediction(form, "choices", [suggestion], score)]
        yield task


def _prediction(form: Form, kind: str, value: Any, score: float | None) -> dict[str, Any]:
    result = {"from_name": LABEL, "to_name": form.display, "type": kind, "value": {kind: value}}
    scored = {} if score is None else {"score": score}
    return {"model_version": "unsupervised", **scored, "result": [result]}


def _task_contents(queue: Queue, inputs: Sequence[str]) -> tuple[Sequence[Any], list[str]]:
    if queue.images is not None:
        return _image_urls(queue, queue.images, inputs)
    rows = queue.shown.to_pylist()
    if queue.display == "text":
        return ["\n\n".join(filter(None, row.values())) for row in rows], []
    return [{name: cell or "" for name, cell in row.items()} for row in rows], []


def _image_urls(
    queue: Queue, images: pa.Table, inputs: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Each image's URL, and notes on what Label Studio needs in order to show them."""
    addresses = enumerate(queue.modality.file_urls(images))
    urls = {row: url for row, url in addresses if url and _can_link(url)}
    local = {row: url for row, url in urls.items() if is_local(url)}
    notes = []
    if local:
        folder = _common_folder(list(local.values()), inputs)
        for row, url in local.items():
            below = Path(url).relative_to(folder.parent).as_posix()
            urls[row] = f"/data/local-files/?d={quote(below)}"
        notes.append(
            "Start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={folder.parent}, and add {folder} to the "
            "project as a source storage of local files, without a sync."
        )
    if any(url.startswith(("s3://", "gs://")) for url in urls.values()):
        notes.append("Add the pictures' bucket to the project as a source storage, without a sync.")
    rest = [row for row in range(len(images)) if row not in urls]
    made = thumbnails(queue.modality, images.take(pa.array(rest, pa.int64())), _PICTURE_SIDE)
    for row, picture in zip(rest, made, strict=True):
        urls[row] = "data:image/jpeg;base64," + base64.b64encode(picture or b"").decode()
    if absent := made.count(None):
        notes.append(f"{absent:,} of the pictures can no longer be read.")
    return [urls[row] for row in range(len(images))], notes


def _can_link(url: str) -> bool:
    is_reachable = "://" not in url or url.startswith(("s3://", "gs://", "http://", "https://"))
    return is_reachable and url.lower().endswith(_BROWSER_SUFFIXES) and url == without_secrets(url)


def _common_folder(paths: Sequence[str], inputs: Sequence[str]) -> Path:
    """The folder of the pictures. The inputs count too, so that each round names the same one."""
    folders = [Path(it).parent for it in paths]
    for given in (Path(it) for it in inputs if is_local(it)):
        folders.append(next(it for it in (given, *given.parents) if it.is_dir()))
    return Path(os.path.commonpath(folders))
