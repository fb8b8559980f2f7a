"""The server's program: Flower's SuperLink with the sites' routes alone, and one run inside it.

Flower's own command also serves routes that start runs, to every account on the machine. Here
those are closed, and the ServerApp reaches the SuperLink by function calls.
"""

import threading
from functools import partial
from types import SimpleNamespace
from typing import Any

import uvicorn
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from flwr.app import Context, RecordDict
from flwr.common.constant import (
    HEARTBEAT_DEFAULT_INTERVAL,
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
)
from flwr.proto.task_pb2 import Task
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid.http_grid import HttpGrid
from flwr.superlink.main import create_app
from flwr.superlink.servicer.runtime import runtime_handlers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from scndb_training.federated.flower import bundle, handover, server_app
from scndb_training.federated.flower.processes import LOOPBACK
from scndb_training.federated.flower.proxy import SITE_PATHS

_GRID_CALLS = {
    "GetNodes": runtime_handlers.get_nodes,
    "PushMessages": runtime_handlers.push_messages,
    "PullMessages": runtime_handlers.pull_messages,
    "PushObject": runtime_handlers.push_object,
    "PullObject": runtime_handlers.pull_object,
    "ConfirmMessageReceived": runtime_handlers.confirm_message_received,
}


class _InnerGrid(HttpGrid):
    def __init__(self, state: LinkState, task: Task) -> None:
        super().__init__(token="unused")
        self._calls = {n: partial(call, state=state, task=task) for n, call in _GRID_CALLS.items()}

    @property
    def _runtime_client(self) -> Any:
        return SimpleNamespace(**self._calls)


def main() -> None:
    own = handover.find(handover.own_scratch(), "server")
    link = create_app()
    link.state.enable_supernode_auth = True
    state = link.state.linkstate_factory.state()
    nodes = {name: _admit(state, key) for name, key in own["public_keys"].items()}
    grid = _begin_run(state, bundle.build(own["app"]))
    server = uvicorn.Server(
        uvicorn.Config(
            _for_sites_only(link),
            host=LOOPBACK,
            port=own["port"],
            ssl_certfile=own["certificate"],
            ssl_keyfile=own["key"],
            interface="asgi3",
            lifespan="off",
            access_log=False,
        )
    )
    context = Context(grid.run.run_id, SUPERLINK_NODE_ID, nodes, RecordDict(), {})
    threading.Thread(target=server_app.app, args=(grid, context), daemon=True).start()
    server.run()


def _for_sites_only(link: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "http" and scope["path"] in SITE_PATHS
        await (link if is_open else Response(status_code=403))(scope, receive, send)

    return guarded


def _admit(state: LinkState, line: str) -> Any:
    key: Any = load_ssh_public_key(line.encode())
    return state.create_node(
        NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public_key_to_bytes(key), HEARTBEAT_DEFAULT_INTERVAL
    )


def _begin_run(state: LinkState, app: bytes) -> _InnerGrid:
    stored = state.store_fab(Fab("", app, {}))
    run_id = state.create_run(
        None, None, stored, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
    )
    (run,) = state.get_run_info(run_ids=[run_id])
    task_id = run.primary_task_id
    assert task_id
    state.claim_task(task_id)
    state.activate_task(task_id)
    HeartbeatSender(partial(state.acknowledge_task_heartbeat, task_id)).start()
    TaskIdentity.task_id, TaskIdentity.run_id = task_id, run_id
    TaskIdentity.node_id = SUPERLINK_NODE_ID
    grid = _InnerGrid(state, Task(task_id=task_id, run_id=run_id))
    grid.set_run(run)
    return grid


if __name__ == "__main__":
    main()
