"""Who may use the server: the holders of API keys, and the pages of which web sites.

Any page that is open in a browser can send requests to a server on the same machine. It can POST
a form across origins with no preflight, and it can read answers too if its site points a DNS name
at 127.0.0.1 (DNS rebinding). The Origin header shows the first, and the Host header the second.
"""

import hmac
import re
from collections.abc import Mapping, Sequence
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from dhaa_jax.errors import DhaaError
from dhaa_jax.server.protocol import Refusal
from dhaa_jax.text.files.reading import ReadError, decode_text, read_bytes

_COMMENT = re.compile(r"(^|\s)#.*")
_HOST = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(:\d{1,5})?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def read_keys(path: Path) -> list[str]:
    """The keys in a file, one on each line. A `#` at the start or after a space opens a comment."""
    try:
        text = decode_text(read_bytes(path), str(path), None, None, None)
    except ReadError as error:
        raise error.with_remedy("save the keys as UTF-8") from None
    lines = text.removeprefix("\ufeff").splitlines()
    if keys := [key for line in lines if (key := _COMMENT.sub("", line).strip())]:
        return keys
    raise DhaaError(f"{path} holds no key; put one on each line")


def normalized_origin(url: str) -> str:
    """A site's address as a browser writes it in the Origin header. `*` stands for every site."""
    if url in ("*", "null"):
        return url
    scheme, separator, rest = url.lower().partition("://")
    if not (separator and _HOST.fullmatch(host := rest.partition("/")[0])):
        raise DhaaError(f"--origin {url}: give a site's address, as in https://app.example")
    return f"{scheme}://{host.removesuffix(_DEFAULT_PORTS.get(scheme, ''))}"


def _cannot_be_rebound(name: str) -> bool:
    """Whether a host is an IP address or a name for this machine that needs no DNS."""
    try:
        ip_address(name.strip("[]"))
    except ValueError:
        return name.rstrip(".").rpartition(".")[2] == "localhost"
    return True


class Access:
    """The checks on a request's headers and key.

    `local_name` is the name under which the server listens on loopback. It is None for a server
    on a network, whose clients may know it by any name.
    """

    def __init__(
        self, keys: Sequence[str], origins: Sequence[str], local_name: str | None = "localhost"
    ) -> None:
        self.keys, self.origins = keys, origins
        names = {local_name, *(urlsplit(origin).hostname for origin in origins)}
        self._names = names if local_name else None

    def check_site(self, headers: Mapping[str, str]) -> None:
        """Refuse a request that a page of a site other than ours and `origins` could have sent."""
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin", "").lower()
        if not (parsed := _HOST.fullmatch(host)):
            raise Refusal(400, "the Host header is malformed")
        if self._names and parsed[1] not in self._names and not _cannot_be_rebound(parsed[1]):
            raise Refusal(
                403,
                f"this server answers to localhost, not to {parsed[1]}; "
                f"if that is its proxy's name, start it with --origin http://{host}",
            )
        scheme, _, site = origin.partition("://")
        # Browser add-ons and desktop programs have schemes of their own, which no page can claim.
        from_a_page = scheme in ("http", "https", "null")
        # A proxy may have replaced Host, but the browser's own verdict comes through.
        same_site = site == host or headers.get("sec-fetch-site") == "same-origin"
        if from_a_page and not same_site and {origin, "*"}.isdisjoint(self.origins):
            raise Refusal(403, "another site's page may call this server only if --origin names it")

    def check_key(self, key: object) -> None:
        """Refuse a request that lacks one of the keys, if the server has any."""
        given = key.strip().encode(errors="surrogatepass") if isinstance(key, str) else b""
        if self.keys and not any(hmac.compare_digest(given, k.encode()) for k in self.keys):
            raise Refusal(403, "a valid api_key is needed")
