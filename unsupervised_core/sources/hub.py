"""Reads from the Hugging Face Hub, at addresses such as hf://datasets/owner/name/data."""

from typing import Any

from huggingface_hub import HfFileSystem


class HubFileSystem(HfFileSystem):
    """The Hub's own keeps its listings for good, and a worker may live through many nights."""

    def info(self, path: str, *_: Any, **__: Any) -> Any:
        # Only the expanded details have a file's hash.
        return super().info(path, refresh=True, expand_info=bool(self.resolve_path(path).path))

    def ls(self, path: str, detail: bool = True, *_: Any, **__: Any) -> Any:
        return super().ls(path, detail, refresh=True)

    def find(self, path: str, *_: Any, **options: Any) -> Any:
        return super().find(path, refresh=True, **options)
