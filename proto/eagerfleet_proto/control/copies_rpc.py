"""The ops on variables with copies, and the calls between the tasks that hold them."""

import re

from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.rpc import Method
from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs import copies_pb2 as pb

STORE = Method("/eagerfleet.v1.Copies/Store", pb.StoreRequest, pb.StoreResponse)
FIND = Method("/eagerfleet.v1.Copies/Find", pb.FindRequest, pb.FindResponse)

# All have the attributes `home`, `shared_name`, `epoch` and the `uid` that the first returns. The first itself is given
# the `uid` of a variable that the client knows to be lost, or zero.
OPEN_OP = "OpenCopiedVariable"
READ_OP = "ReadCopiedVariable"
UPDATE_OP = "UpdateCopiedVariable"
DELETE_OP = "DeleteCopiedVariable"


def referral(task: Task, why: str) -> StatusError:
    """Tells a client to send its op again, to `task`."""
    return StatusError(Code.FAILED_PRECONDITION, f"{why}; ask {task}")


def referred_task(code: Code, message: str) -> Task | None:
    """The task that a `referral` names, or None if the error is of another kind."""
    found = re.findall(r"; ask (\w+/\d+)", message) if code == Code.FAILED_PRECONDITION else None
    return Task.parse(found[-1]) if found else None
