"""Variables that outlive their task, because other tasks hold copies. `holder` explains the protocol."""

from collections.abc import Callable

from eagerfleet_proto.control import copies_rpc
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.copies.holder import Holder
from eagerfleet_worker.numpy_engine.copies.names import Names
from eagerfleet_worker.numpy_engine.copies.ops import Ops
from eagerfleet_worker.numpy_engine.copies.peers import VALUE_PATH, Peers
from eagerfleet_worker.numpy_engine.eager.engine import Engine
from eagerfleet_worker.numpy_engine.transport import bulk


def install(engine: Engine, report_copies: Callable[[], None]) -> None:
    """Adds the ops on such variables to an engine, which then reports an epoch settled only once copies are placed."""
    peers = Peers(engine.host.config.incarnation, engine.host.client.call)
    holder = Holder(peers, engine.take_over_settling(), report_copies)
    threads.keep_running("moving copies", holder.move_copies)
    engine.on_seat(holder.take_seat)
    engine.serve(bulk.cutting(copies_rpc.STORE, VALUE_PATH), holder.store)
    engine.serve(copies_rpc.FIND, holder.find)
    names = Names(engine.host.config.member)
    threads.keep_running("listing variables", lambda: names.keep_listed(holder.held))
    engine.on_seat(names.take_seat)
    ops = Ops(holder, names)
    engine.provide(copies_rpc.OPEN_OP, lambda call: ops.open(call.attrs, call.inputs), outputs=("uid",))
    engine.provide(copies_rpc.READ_OP, lambda call: ops.read(call.attrs), outputs=("value",))
    engine.provide(copies_rpc.UPDATE_OP, lambda call: ops.update(call.attrs, call.inputs), outputs=())
    engine.provide(copies_rpc.DELETE_OP, lambda call: ops.delete(call.attrs), outputs=())
