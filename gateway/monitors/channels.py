"""Sends messages to the operator's channels, through Apprise."""

import asyncio
import logging
import re
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

from ...core.errors import Misconfigured
from ..settings import ChannelSettings
from .messages import Message

if TYPE_CHECKING:
    from apprise import Apprise

_SEND_SECONDS = 30
_WEBHOOKS = ("JSON", "XML", "Form")  # a program reads these, so they get the text as it is
_SHARE_BEFORE_ESCAPING = 0.8
# Apprise does not know of every service that renders Markdown or tags.
_MARKUP = re.compile(r"(?<=\])(?=[(\[])|(?<=<)(?=[\w!/#@])")
_LOOKALIKES = str.maketrans("*`", "\N{ASTERISK OPERATOR}\N{MODIFIER LETTER GRAVE ACCENT}")


class Channels:
    def __init__(self, settings: Mapping[str, ChannelSettings]) -> None:
        self._senders = {name: _sender(name, channel.url) for name, channel in settings.items()}
        # Each channel has one thread, so that a channel that hangs holds up nothing else.
        self._threads = {name: ThreadPoolExecutor(1, f"channel-{name}") for name in settings}

    async def send(self, channel: str, message: Message) -> bool:
        """Tells whether the channel took it."""
        title, body = _fitted(message, self._senders[channel][0])
        # When Apprise is told that this is plain text, it escapes it for services that read Markdown or HTML.
        notify = partial(
            self._senders[channel].notify,  # pyright: ignore[reportUnknownMemberType, reportUnknownArgumentType]
            body,
            title,
            notify_type=message.type,
            body_format="text",
            interpret_escapes=False,
            timeout=_SEND_SECONDS,
        )
        return bool(await asyncio.get_running_loop().run_in_executor(self._threads[channel], notify))


def _fitted(message: Message, service: Any) -> tuple[str, str]:
    """Apprise sends a long message whole, which some services refuse however often it is tried."""
    is_webhook = str(service.service_name) in _WEBHOOKS

    def as_text(text: str) -> str:
        return text if is_webhook else _MARKUP.sub("\N{ZERO WIDTH SPACE}", text).translate(_LOOKALIKES)

    title = as_text(message.title)
    most = service.body_maxlen if is_webhook else int(service.body_maxlen * _SHARE_BEFORE_ESCAPING)
    if service.title_maxlen > 0:
        title = title[: service.title_maxlen]
    else:  # the title goes in the body
        title = title[: most // 2]
        most -= len(title) + 2
    body = ""
    for body in map(as_text, message.bodies):
        if len(body) <= most:
            break
    return title, body[:most]


def _sender(name: str, url: str) -> "Apprise":
    # Their log lines can quote the URL, which is a secret, and whatever the service answered.
    for library in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
        logger = logging.getLogger(library)
        logger.propagate, logger.handlers = False, [logging.NullHandler()]
    from apprise import Apprise, AppriseAsset  # only a server with channels pays for loading its services

    sender = Apprise(asset=AppriseAsset(interpret_emojis=False))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it imports imghdr
        is_known = sender.add(url.strip())  # pyright: ignore[reportUnknownMemberType]
    if not is_known or len(sender) != 1:
        raise Misconfigured(
            f"channels.{name}.url is not one URL that Apprise knows. Write it like slack://TOKEN/CHANNEL "
            "or jsons://HOST/PATH."
        )
    # Apprise gives a service 4 seconds to answer, so a slower one would get each notice again and again.
    service: Any = sender[0]
    if "rto=" not in url:
        service.socket_read_timeout = _SEND_SECONDS
    return sender
