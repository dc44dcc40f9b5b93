"""Reads a prompt's images, for the agents that take their content rather than their paths."""

import base64
from pathlib import Path

from mcp_agents.errors import InvalidArguments

SIZE_LIMIT = 20 << 20
SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def read_image(path: str) -> tuple[str, str]:
    """Its media type, and its content in base64."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise InvalidArguments(("images", f"cannot be read: {error.strerror}")) from None
    kinds = [kind for signature, kind in SIGNATURES.items() if data.startswith(signature)]
    if not kinds or len(data) > SIZE_LIMIT:
        raise InvalidArguments(("images", "must be PNG, JPEG, GIF or WebP files of at most 20 MiB"))
    return f"image/{kinds[0]}", base64.b64encode(data).decode()
