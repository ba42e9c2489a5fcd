"""What every section of the settings is made of."""

import ipaddress
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

import msgspec

Text = Annotated[str, msgspec.Meta(min_length=1)]
Texts = Text | Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)]
HttpUrl = Annotated[str, msgspec.Meta(pattern=r"^https?://[^/?#@]+(/[^?#]*)?$")]
Milliseconds = Annotated[int, msgspec.Meta(ge=1, le=86_400_000)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=3600)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # Keys that may also be given as `…_env`, the name of a variable, or as `…_file`.
    SECRETS: ClassVar[tuple[str, ...]] = ()

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        hidden = {*self.SECRETS, "public_key", "sources"}
        return [
            (name, "<hidden>" if value and name in hidden else value)
            for name, value in msgspec.structs.asdict(self).items()
        ]

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"{type(self).__name__}({shown})"


def listed(setting: str | tuple[str, ...]) -> tuple[str, ...]:
    """Returns the values of a setting that takes one or several."""
    return (setting,) if isinstance(setting, str) else setting


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_safe_for_keys(url: str) -> bool:
    """Whoever can change keys on their way to us can forge any token."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or "@" in parts.netloc:
            return False
    except ValueError:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))
