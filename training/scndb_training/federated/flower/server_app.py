"""The ServerApp: the server's loop, with Flower's grid as its transport."""

import time
from functools import partial
from pathlib import Path

from flwr.app import Context, Message
from flwr.serverapp import Grid, ServerApp

from napari_scndb.errors import InputError, describe
from scndb_training.federated.flower import handover, messages
from scndb_training.federated.plan import Reply, Request
from scndb_training.federated.server import coordinate

_POLL_SECONDS = 1
# Flower drops a request that has no answer after 12 hours, unless it is told otherwise.
_LIFETIME_SECONDS = 10 * 365 * 24 * 3600.0

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    scratch = handover.own_scratch()
    own = handover.find(scratch, "server")
    names = {int(node): name for name, node in context.node_config.items()}
    try:
        while absent := _absent(grid, names):
            handover.leave(scratch, "absent", absent)
            time.sleep(_POLL_SECONDS)
        handover.leave(scratch, "absent", [])
        coordinate(Path(own["folder"]), partial(_ask, grid, names))
    except Exception as error:
        handover.leave(scratch, "failure", describe(error))
        raise


def _absent(grid: Grid, names: dict[int, str]) -> list[str]:
    online = set(grid.get_node_ids())
    return [name for node, name in names.items() if node not in online]


def _ask(grid: Grid, names: dict[int, str], request: Request) -> dict[str, Reply]:
    """A site may take as long as it needs, so long as its node's heartbeat goes on."""
    sent = grid.push_messages(
        [
            Message(messages.pack_request(request), node, "train", ttl=_LIFETIME_SECONDS)
            for node in names
        ]
    )
    pending, replies = dict(zip(sent, names.values(), strict=True)), {}
    while pending:
        time.sleep(_POLL_SECONDS)
        for message in grid.pull_messages(list(pending)):
            name = pending.pop(message.metadata.reply_to_message_id)
            if message.has_error():
                cause = messages.FAILURES.get(message.error.code, "stopped or lost its connection")
                raise InputError(f"site {name} {cause}")
            try:
                replies[name] = messages.unpack_reply(message.content)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"site {name} {messages.FAILURES[messages.MISMATCH]}") from error
        if lost := [name for name in _absent(grid, names) if name in pending.values()]:
            raise InputError(f"site {lost[0]} stopped or lost its connection")
    return replies
