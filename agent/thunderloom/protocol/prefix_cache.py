"""The routes that show, limit and empty the prefix cache on disk."""

from thunderloom.domain.base import Frozen
from thunderloom.domain.prefix_cache import PrefixCacheChange, PrefixCacheUse
from thunderloom.protocol.route import Call


class ForgetChat(Frozen):
    chat_id: str


PREFIX_CACHE = Call[PrefixCacheChange, tuple[PrefixCacheUse, ...]](
    "prefix-cache", PrefixCacheChange, tuple[PrefixCacheUse, ...]
)
FORGET_CHAT = Call[ForgetChat, None]("forget-chat", ForgetChat, None)
