"""The methods of coordination.proto, and the metadata that goes with them."""

from eagerfleet_proto.rpc import Method
from eagerfleet_proto.stubs import coordination_pb2 as pb

# Random for each call and the same in its retries, so that the call takes effect once.
TICKET = "eagerfleet-ticket"
# In a retry, the milliseconds since the first attempt.
AGE = "eagerfleet-age"
# Which start of its command a member speaks for.
INCARNATION = "eagerfleet-incarnation"
# The jobs that a stock TensorFlow task coordinates with, separated by commas.
JOBS = "eagerfleet-jobs"
# A trailer that marks an error as the coordinator's answer, not a network fault, so a retry would not help.
# Its value is the task whose loss caused it, if any.
VERDICT = "eagerfleet-verdict"

MAX_KEY_BYTES = 1024
MAX_VALUE_BYTES = 1 << 20
MAX_ERROR_BYTES = 512
MAX_GROUP_SIZE = 256

TENSORFLOW_SERVICE = "/tensorflow.CoordinationService/"
_SERVICE = "/eagerfleet.v1.Coordination/"

INSERT = Method(_SERVICE + "Insert", pb.InsertRequest, pb.Nothing)
GET = Method(_SERVICE + "Get", pb.GetRequest, pb.KeyValues)
TRY_GET = Method(_SERVICE + "TryGet", pb.KeyRequest, pb.KeyValues)
LIST = Method(_SERVICE + "List", pb.KeyRequest, pb.KeyValues)
DELETE = Method(_SERVICE + "Delete", pb.KeyRequest, pb.Nothing)
BARRIER = Method(_SERVICE + "Barrier", pb.BarrierRequest, pb.Nothing)
STATES = Method(_SERVICE + "States", pb.StatesRequest, pb.TaskStates)
REPORT_ERROR = Method(_SERVICE + "ReportError", pb.ErrorReport, pb.Nothing)
AWAIT_ERROR = Method(_SERVICE + "AwaitError", pb.AwaitErrorRequest, pb.TaskStates)
JOIN = Method(_SERVICE + "Join", pb.JoinRequest, pb.Lineup)
RESET_LOST = Method(_SERVICE + "ResetLost", pb.Nothing, pb.Nothing)
NOTE_VARIABLE = Method(_SERVICE + "NoteVariable", pb.VariableNote, pb.Nothing)

CLAIM = Method("/eagerfleet.v1.Keeper/Claim", pb.ClaimRequest, pb.Kept)
KEEP = Method("/eagerfleet.v1.Keeper/Keep", pb.TableUpdate, pb.Kept)

ENROL = Method("/eagerfleet.v1.Collectives/Enrol", pb.Enrolment, pb.Lineup)
