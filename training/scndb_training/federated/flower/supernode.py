"""A site's program: it takes the server's requests and answers them with the installed app.

Flower's own SuperNode runs whatever code the server sends. This one has no way to, and no port.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import Context, Message, RecordDict
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_utils import (
    pull_and_inflate_object_from_tree,
    push_objects,
)
from flwr.supernode.fleet_http_connection import http_request_response

from scndb_training.federated.flower import bundle, handover, site_app

_POLL_SECONDS = 1


def main() -> None:
    scratch = handover.own_scratch()
    own = handover.find(scratch, "node")
    key: Any = load_ssh_private_key(Path(own["key"]).read_bytes(), None)
    certificate, keys = Path(own["certificate"]).read_bytes(), (key, key.public_key())
    with http_request_response(own["address"], False, certificate, keys) as connection:
        node, receive, send, get_run, get_fab, pull, push, confirm = connection
        while True:
            if (received := receive()) is None:
                time.sleep(_POLL_SECONDS)
                continue
            request, tree = received
            run = request.metadata.run_id
            if bundle.is_installed(get_fab(get_run(run).fab_hash, run).content):
                request = pull_and_inflate_object_from_tree(
                    tree, partial(pull, run), partial(confirm, run), return_type=Message
                )
                _set_id(request, tree.object_id)
                reply = site_app.app(request, Context(run, node, {}, RecordDict(), {}))
            else:
                reply = Message(site_app.refuse_app(scratch), reply_to=request)
            _set_id(reply, reply.object_id)
            wanted, session = send(reply, get_object_tree(reply), 0.0)
            objects = get_all_nested_objects(reply)
            push_objects(objects, partial(push, run, session), object_ids_to_push=wanted)


def _set_id(message: Message, object_id: str) -> None:
    message.metadata.__dict__["_message_id"] = object_id  # as Flower does: it has no setter


if __name__ == "__main__":
    main()
