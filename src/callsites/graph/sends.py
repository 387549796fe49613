"""The messages that call sites send, and the methods that could answer them."""

from collections.abc import Iterable
from typing import NamedTuple

from callsites.graph.targets import Targets
from callsites.index.functions import Function
from callsites.index.messages import MOST_METHODS, Send, messages_of
from callsites.index.module import ModuleIndex
from callsites.index.transfers import Body
from callsites.isa.scan import Branch
from callsites.languages.messaging import dispatcher_named


class Message(NamedTuple):
    send: Send
    selector: str | None


def message_at(body: Body, branch: Branch, callee: Function | str | None) -> Message | None:
    """None unless the branch leads to a dispatcher."""
    send = None
    if callee is None:
        send = messages_of(body.module).likely_send(body, branch)
    elif isinstance(callee, str) and dispatcher_named(callee):
        send = body.transfer(branch).send
    return None if send is None else Message(send, messages_of(body.module).selector(send, body))


def methods_for(message: Message, modules: Iterable[ModuleIndex]) -> Targets | None:
    """None if there are none in these modules, or too many to list."""
    send, selector = message
    if selector is None:
        return None
    methods: list[Function | str] = [
        method for module in modules for method in messages_of(module).answering(send, selector)
    ]
    return Targets(methods, "likely") if 0 < len(methods) <= MOST_METHODS else None
