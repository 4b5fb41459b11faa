"""The forms of database URLs, and any URL without its credentials."""

import re

SQLITE = "sqlite:///"
_HOST = r"(?:\[[\da-fA-F:.]*\]|[\w.%-]*+)(?::\d+)?"
# People paste a password as it is, whichever of a URL's own marks it holds.
POSTGRES_URL = re.compile(
    r"(?P<scheme>postgres(?:ql)?(?:\+\w+)?)://(?:(?P<user>[^:/?]*)(?::(?P<password>.*))?@)??"
    rf"(?P<place>{_HOST}(?:,{_HOST})*(?:/[^@?/]*)?)(?:\?(?P<settings>\w+=.*))?",
    re.DOTALL,
)
# A URL with a password, a token or a signature. It has no flag, since JSON Schema reads it too.
CREDENTIALS = (
    r"^(postgres[\w+]*://[^/:]*:.*@|https?://[^/]*@|[\w+]+://[^/]*:[^/]*@"
    r"|[\w+]+://.*[?&][\w.-]*([Pp]assword|[Ss]ecret|[Ss]ig|[Ss]ignature|[Tt]oken|[Kk]ey)=)"
)
CREDENTIALS_REMEDY = (
    "Prefect would store it, so give it to the workers instead: in a variable such as PGPASSWORD, "
    "or for a webhook in a variable that the job names as env:NAME."
)


def without_secrets(location: str) -> str:
    """Take the credentials out of a URL, and its query, which may sign it."""
    if re.match(r"postgres[\w+]*://", location):
        url = POSTGRES_URL.fullmatch(location)
        return f"{url['scheme']}://{url['place']}" if url else "postgresql://…"
    # Except in a web address, a ? that no key=value follows is a wildcard.
    location = re.sub(r"(://[^?]*)\?[\w.%-]+=.*", r"\1", location)
    if location.startswith(("abfs://", "abfss://", "az://")):  # The container is before the @.
        return location
    location = re.sub(r"(?<=://)[^/]*@", "", location)  # A local path has no "://".
    return re.sub(r"(?i)(https?://[^?]*)\?.*", r"\1", location)
