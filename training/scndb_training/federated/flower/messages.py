"""Requests and replies as Flower's records."""

from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from scndb_training.federated.plan import Reply, Request, Weights
from scndb_training.federated.server import plan_from_json

# A site reports a failure by its number alone: an error's text may name files and patients.
FAILURES = {
    100: "failed; its own terminal says why",
    101: "is refused: its model does not match the server's; use the same release and start",
    102: "is refused: its folder or its scans are not those of this run",
    103: "refuses this app, which is not the one that it has; install the same release",
}
FAILED, MISMATCH, OTHER_RUN, OTHER_APP = FAILURES


def pack_request(request: Request) -> RecordDict:
    settings = ConfigRecord(
        {"run": request.run, "plan": request.plan.to_json(), "exchange": request.exchange}
    )
    return RecordDict({"settings": settings, "weights": _pack(request.weights)})


def unpack_request(content: RecordDict) -> Request:
    settings = content.config_records["settings"]
    plan, exchange = plan_from_json(str(settings["plan"])), int(str(settings["exchange"]))
    return Request(str(settings["run"]), plan, exchange, _unpack(content))


def pack_reply(reply: Reply) -> RecordDict:
    return RecordDict({"weights": _pack(reply.weights), "losses": MetricRecord({**reply.losses})})


def unpack_reply(content: RecordDict) -> Reply:
    losses = content.metric_records["losses"]
    known = {name: losses.get(name) for name in ("training", "withheld")}
    return Reply(_unpack(content), {k: v for k, v in known.items() if isinstance(v, float)})


def _pack(weights: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(value) for name, value in weights.items()})


def _unpack(content: RecordDict) -> Weights:
    return {name: array.numpy() for name, array in content.array_records["weights"].items()}
