"""Call the app as its page does, without a browser."""

import json
from http.client import HTTPConnection
from urllib.parse import urlsplit


class RefusedError(Exception):
    pass


class Client:
    def __init__(self, address):
        self.parts = urlsplit(address)

    def request(self, path, body=None, query=None, **headers):
        """The status and the body. The path is sent as it is written."""
        connection = HTTPConnection(self.parts.hostname, self.parts.port, timeout=300)
        target = f"{path}?{self.parts.query if query is None else query}"
        try:
            connection.request("GET" if body is None else "POST", target, body, headers)
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def __call__(self, method, **values):
        status, body = self.request(f"/api/{method}", json.dumps(values).encode())
        if status != 200:
            raise RefusedError(body.decode())
        return json.loads(body)

    def ids(self, **query):
        """Of all that a query finds, page by page."""
        ids, total = [], 1
        while len(ids) < total:
            found = self("find", query=query, start=len(ids), count=50)
            ids, total = ids + [it["id"] for it in found["rows"]], found["total"]
        return ids
