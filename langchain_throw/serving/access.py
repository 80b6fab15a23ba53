"""Who may call the server: holders of its key, or with no key, programs on this machine."""

import secrets
from ipaddress import ip_address

from starlette.exceptions import HTTPException
from starlette.requests import Request

from langchain_throw.errors import InputError


def check_address(host: str, api_key: str | None) -> None:
    if api_key is not None and not api_key.strip():
        raise InputError("The API key is empty. Set one, or leave it out.")
    if api_key is None and not _is_loopback(host):
        raise InputError(
            f"Listening on {host!r} would open the server to others. Set an API key in "
            "THROW_API_KEY, or leave --host unset."
        )


def check_caller(request: Request, api_key: str | None) -> None:
    if api_key is None:
        # A web page can point its own name at this machine, and then read the replies.
        if not _is_loopback(request.url.hostname or ""):
            raise HTTPException(403, "With no API key, call this server as localhost or 127.0.0.1.")
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    is_right = secrets.compare_digest(given.strip().encode("latin-1"), api_key.strip().encode())
    if scheme.lower() != "bearer" or not is_right:
        message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
