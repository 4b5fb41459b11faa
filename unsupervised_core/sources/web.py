"""Reads from web servers, which may be busy or drop a connection."""

import io
import zlib
from typing import Any
from urllib.parse import quote

from aiohttp import ClientTimeout
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from unsupervised_core.retries import patiently

# No limit on the whole, since a large file is read for as long as its rows take.
_TIMEOUT = ClientTimeout(sock_connect=10, sock_read=60)
_MEANINGFUL = "%:/?#[]@!$&'()*+,;="


class Web(HTTPFileSystem):
    def __init__(self) -> None:
        # Without trust_env, aiohttp ignores HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
        client = {"timeout": _TIMEOUT, "trust_env": True}
        super().__init__(client_kwargs=client, use_listings_cache=False)

    def encode_url(self, url: str) -> URL:
        """Keep the escapes as they are written, since a signature covers them."""
        if not url.isascii():
            return URL(url)
        return URL(quote(url, safe=_MEANINGFUL), encoded=True)

    @patiently
    async def _info(self, url: str, **options: Any) -> Any:
        return await super()._info(url, **options)


class Download(io.RawIOBase):
    """A web server's answer, read once from its start."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._answer: Any = None
        self._given = self._checksum = 0

    def readable(self) -> bool:
        return True

    @patiently
    def readinto(self, buffer: Any) -> int:
        try:
            if self._answer is None:
                self._ask()
            block = self._answer.read(len(buffer))
        except Exception:
            self._hang_up()
            raise
        buffer[: len(block)] = block
        self._given += len(block)
        self._checksum = zlib.crc32(block, self._checksum)
        return len(block)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _ask(self) -> None:
        """Start again at the start, since many servers can send neither a range nor a version."""
        # Any size spares the request that would ask for it.
        self._answer = Web().open(self._url, "rb", block_size=0, size=1)
        left, checksum = self._given, 0
        while left and (block := self._answer.read(min(left, 1 << 20))):
            left, checksum = left - len(block), zlib.crc32(block, checksum)
        if left or checksum != self._checksum:
            raise OSError("it changed while it was read")

    def _hang_up(self) -> None:
        if self._answer is not None:
            self._answer.close()
            self._answer = None
