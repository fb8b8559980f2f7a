"""The ClientApp: one request and its answer."""

import logging
from pathlib import Path
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from napari_scndb.errors import describe
from scndb_training.federated.flower import handover, messages
from scndb_training.federated.plan import ModelMismatch
from scndb_training.federated.scans import SiteScans
from scndb_training.federated.site import Site
from scndb_training.federated.state import OtherRun

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    return Message(respond(message.content, handover.own_scratch()), reply_to=message)


def refuse_app(scratch: Path) -> Error:
    cause = "the server sent an app that is not the installed one; none of it was run"
    handover.leave(scratch, "failure", cause)
    return Error(messages.OTHER_APP, "")


def respond(content: RecordDict, scratch: Path) -> RecordDict | Error:
    """All that this site sends."""
    try:
        own: dict[str, Any] = handover.find(scratch, "site")
        request = messages.unpack_request(content)
        handover.leave(scratch, "exchange", [request.exchange, request.plan.n_exchanges])
        scans, init = SiteScans(Path(own["data"])), Path(own["init"]) if own["init"] else None
        site = Site(own["name"], scans, Path(own["folder"]), init, own["device"], own["mask"])
        reply = site.answer(request)
        if request.exchange == request.plan.n_exchanges:
            handover.leave(scratch, "finished", True)
        return messages.pack_reply(reply)
    except Exception as error:
        logging.exception("the exchange failed")
        handover.leave(scratch, "failure", describe(error))
        codes = {ModelMismatch: messages.MISMATCH, OtherRun: messages.OTHER_RUN}
        return Error(
            next((n for kind, n in codes.items() if type(error) is kind), messages.FAILED), ""
        )
