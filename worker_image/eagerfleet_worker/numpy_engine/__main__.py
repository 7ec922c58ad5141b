"""Serves until the agent that started it is gone."""

import gc
import logging
import os
import sys
import warnings
from contextlib import suppress

# Nearly every client begins with these. A spare loads their families while it waits, and not during a recovery.
FIRST_OPS = ("Identity", "AddV2", "VarHandleOp")


def main() -> None:
    """Starts the engine, and follows the agent's messages."""
    # The imports make no garbage, and looking for some would delay a recovery.
    gc.disable()
    from eagerfleet_worker.numpy_engine import collective_ops, copies, variable_creation
    from eagerfleet_worker.numpy_engine.agent_link import AgentLink
    from eagerfleet_worker.numpy_engine.eager.engine import Engine

    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    # Infinities and NaNs are results like any other. Telling NumPy so for each op would cost more than most ops do.
    warnings.filterwarnings("ignore", ".* encountered in ", RuntimeWarning)
    link = AgentLink()
    if link.config.kernel_modules:
        # The interpreter that is put into a pod looks in neither of these by itself.
        sys.path += [os.getcwd(), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    engine = Engine(link.config, link.report_settled)
    copies.install(engine, link.report_copies)
    collective_ops.install(engine)
    variable_creation.install(engine)
    engine.start()
    link.report_serving()
    for op in FIRST_OPS:
        engine.host.kernels.lookup(op)
    gc.freeze()
    gc.enable()
    with suppress(ConnectionError):
        link.follow(engine.take_seat, engine.admission.admit, engine.render_metrics)
    # Other threads may be deep inside kernels, and nothing here is worth tidying up.
    os._exit(0)


if __name__ == "__main__":
    main()
