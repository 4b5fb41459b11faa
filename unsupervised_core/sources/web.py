"""Reads from web servers, which may be busy or drop a connection.

A download that was cut off is fetched again from its start, and fails if its first part differs.
"""

import io
import zlib
from typing import Any
from urllib.parse import quote

from aiohttp import ClientTimeout
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from unsupervised_core.retries import retry_transient

# No limit on the whole, since a large file is read for as long as its rows take.
_TIMEOUT = ClientTimeout(sock_connect=10, sock_read=60)
_RESERVED_CHARS = "%:/?#[]@!$&'()*+,;="


class WebFileSystem(HTTPFileSystem):
    def __init__(self) -> None:
        # Without trust_env, aiohttp ignores HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
        client = {"timeout": _TIMEOUT, "trust_env": True}
        super().__init__(client_kwargs=client, use_listings_cache=False)

    def encode_url(self, url: str) -> URL:
        """Keep the escapes as they are written, since a signature covers them."""
        if not url.isascii():
            return URL(url)
        return URL(quote(url, safe=_RESERVED_CHARS), encoded=True)

    @retry_transient
    async def _info(self, url: str, **options: Any) -> Any:
        return await super()._info(url, **options)


class Download(io.RawIOBase):
    """A web server's response, read once from its start."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._response: Any = None
        self._position = self._checksum = 0

    def readable(self) -> bool:
        return True

    @retry_transient
    def readinto(self, buffer: Any) -> int:
        try:
            if self._response is None:
                self._request()
            block = self._response.read(len(buffer))
        except Exception:
            self._disconnect()
            raise
        buffer[: len(block)] = block
        self._position += len(block)
        self._checksum = zlib.crc32(block, self._checksum)
        return len(block)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _request(self) -> None:
        """Start again at the start, since many servers can send neither a range nor a version."""
        # Any size spares the request that would ask for it.
        self._response = WebFileSystem().open(self._url, "rb", block_size=0, size=1)
        left, checksum = self._position, 0
        while left and (block := self._response.read(min(left, 1 << 20))):
            left, checksum = left - len(block), zlib.crc32(block, checksum)
        if left or checksum != self._checksum:
            raise OSError("it changed while it was read")

    def _disconnect(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None
