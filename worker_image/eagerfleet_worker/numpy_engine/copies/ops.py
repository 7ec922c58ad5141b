"""The ops by which clients use a variable with copies. A task that is not the leader refers the client to it."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from eagerfleet_proto.control.copies_rpc import referral
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.stubs.copies_pb2 import Copy
from eagerfleet_proto.tensorflow.tensors import Array, Value, dtype_name
from eagerfleet_worker.numpy_engine.copies.holder import RETRY_SECONDS, Holder, Key, Version
from eagerfleet_worker.numpy_engine.copies.names import Names
from eagerfleet_worker.numpy_engine.copies.peers import NotYetError
from eagerfleet_worker.numpy_engine.copies.placement import View

MAX_CLIENTS = 1024
MAX_NAME_LENGTH = 1024
UPDATES = {"AssignVariableOp": None, "AssignAddVariableOp": np.add, "AssignSubVariableOp": np.subtract}

Attrs = Mapping[str, Any]
Kind = TypeVar("Kind")


class Ops:
    """The kernels of the four ops. Their attributes are described in `copies_rpc`."""

    def __init__(self, holder: Holder, names: Names) -> None:
        self._holder = holder
        self._names = names

    def open(self, attrs: Attrs, inputs: Sequence[Value]) -> list[Value]:
        """Creates the variable unless it exists, registers the client, and returns the variable's uid."""
        initial, copies, client = _only_array(inputs), _attr(attrs, "copies", int), _attr(attrs, "client", int)
        with self._turn(attrs) as key:
            version, view = self._lead_or_create(key, initial, copies, _attr(attrs, "uid", int))
            if not version.copy.clients:
                self._names.add(key, version.copy.uid)
            _check_fit(version, initial)
            if version.copy.copies != copies:
                raise invalid(f"The variable exists already, with {version.copy.copies} copies")
            if client not in version.copy.clients:
                self._commit(version, view, version.value, **_with_client(version.copy, client, 0))
            return [np.array(version.copy.uid, np.int64)]

    def read(self, attrs: Attrs) -> list[Value]:
        """The value, once all holders have confirmed that this task still leads."""
        with self._turn(attrs) as key:
            version, view = self._lead(key, attrs)
            self._holder.confirm(version, view)
            assert version.value is not None
            return [version.value]

    def update(self, attrs: Attrs, inputs: Sequence[Value]) -> list[Value]:
        """Applies an update, unless the client's sequence number shows that it has been applied already."""
        operand, kind = _only_array(inputs), _attr(attrs, "update", str)
        client, sequence = _attr(attrs, "client", int), _attr(attrs, "sequence", int)
        with self._turn(attrs) as key:
            version, view = self._lead(key, attrs)
            copy = version.copy
            applied = dict(zip(copy.clients, copy.sequences, strict=True)).get(client)
            if applied is None and _attr(attrs, "is_repeat", bool):
                why = f"over {MAX_CLIENTS} other clients have used the variable since this one"
                raise StatusError(Code.UNKNOWN, f"Whether the update was applied is not known: {why}")
            if applied is None or applied < sequence:
                _check_fit(version, operand)
                value = _updated(version.value, kind, operand)
                self._commit(
                    version, view, value, value_version=copy.version + 1, **_with_client(copy, client, sequence)
                )
            return []

    def delete(self, attrs: Attrs) -> list[Value]:
        """Sets the wanted copies to zero, so that the holders leave one by one. The client asks until none is left."""
        with self._turn(attrs) as key:
            self._names.remove(key, _attr(attrs, "uid", int))
            version, _ = self._lead(key, attrs)
            self._holder.write(version.copy, version.value, copies=0)
            self._lead(key, attrs)
            return []

    @contextmanager
    def _turn(self, attrs: Attrs) -> Iterator[Key]:
        try:
            key = (str(Task.parse(_attr(attrs, "home", str))), _attr(attrs, "shared_name", str))
        except ValueError as error:
            raise invalid(str(error)) from None
        if len(key[1]) > MAX_NAME_LENGTH or not key[1].isprintable():
            raise invalid(
                f"The name of a variable with copies is printable, and has up to {MAX_NAME_LENGTH} characters"
            )
        view = self._holder.reach(_attr(attrs, "epoch", int))
        try:
            if self._holder.me not in view.living:
                raise NotYetError("this task is not in the membership")
            with self._holder.turn(key):
                yield key
        except NotYetError as error:
            # Most such waits end with the next epoch, and the client should come back no later than that.
            view = self._holder.reach(view.epoch + 1, RETRY_SECONDS)
            raise referral(view.living.get(self._holder.me) or Task.parse(key[0]), str(error)) from None

    def _lead(self, key: Key, attrs: Attrs) -> tuple[Version, View]:
        version, view = self._holder.place(key)
        if version is None or view.leader(version.copy) != self._holder.me:
            self._refer_to_leader(key, version, view)
        elif version.copy.uid == _attr(attrs, "uid", int):
            return version, view
        self._names.report_missing(key, _attr(attrs, "uid", int))
        raise StatusError(Code.DATA_LOSS, "no task holds a copy")

    def _lead_or_create(self, key: Key, initial: Array, copies: int, lost_uid: int) -> tuple[Version, View]:
        holder = self._holder
        version, view = holder.place(key)
        if version is not None and view.leader(version.copy) == holder.me:
            return version, view
        # Of two tasks that claim a name and then look for it, at least one sees the other.
        holder.claims.add(key)
        try:
            last = self._refer_to_leader(key, version, view)
            if Task.parse(key[0]) not in view.slots:
                raise invalid(f"{key[0]} is not a `numpy` task of the cluster")
            if not 1 <= copies <= view.staying_slots:
                raise invalid(f"{copies} copies need as many `numpy` tasks, and the cluster has {view.staying_slots}")
            copy = Copy(home=key[0], name=key[1], uid=secrets.randbits(63), copies=copies, version=last)
            _check_room(copy, view)
            if (first := view.wanted(copy)[0]) != holder.me:
                raise referral(view.living[first], "another task creates the variable")
            self._names.check_wanted(key, lost_uid)
            holder.write(copy, initial, holders=view.wanted(copy), value_version=last + 1)
        finally:
            holder.claims.discard(key)
        return self._lead_or_create(key, initial, copies, lost_uid)

    def _refer_to_leader(self, key: Key, own: Version | None, view: View) -> int:
        """Returns only if no copy is left, with the last version that any task remembers."""
        latest = own.copy if own else Copy()
        if self._holder.me not in latest.holders:
            answers = self._holder.peers.search(view, *key)
            if any(answer.is_claimed for answer in answers):
                raise NotYetError("another task is creating the variable")
            latest = max([latest, *(answer.copy for answer in answers)], key=lambda copy: copy.version)
        if (leader := view.leader(latest)) is not None:
            if leader != view.slots[view.living[leader]].incarnation:
                raise NotYetError("a successor, which clients cannot reach yet, is handing the variable on")
            raise referral(view.living[leader], "another task leads the variable")
        if self._holder.versions.get(key) is not own:
            raise NotYetError("a copy has just arrived")
        return latest.version

    def _commit(self, version: Version, view: View, value: Array | None, **changes: Any) -> None:
        _check_room(version.copy, view)
        self._holder.confirm(self._holder.write(version.copy, value, **changes), view)


def _attr(attrs: Attrs, name: str, kind: type[Kind]) -> Kind:
    if not isinstance(value := attrs.get(name), kind):
        raise invalid(f"Attribute {name!r} must be a {kind.__name__}, unlike {value!r}")
    return value


def _only_array(inputs: Sequence[Value]) -> Array:
    if len(inputs) != 1 or not isinstance(inputs[0], np.ndarray):
        raise invalid("Expected one input, of numbers, booleans or strings")
    return inputs[0]


def _check_room(copy: Copy, view: View) -> None:
    if view.is_short(copy):
        raise NotYetError(f"only {len(view.chosen(copy))} tasks can hold its {copy.copies} copies")


def _check_fit(version: Version, other: Array) -> None:
    assert version.value is not None
    ours, theirs = (f"{dtype_name(array.dtype)} {list(array.shape)}" for array in (version.value, other))
    if ours != theirs:
        raise invalid(f"The variable is {ours}, not {theirs}")


def _updated(value: Any, kind: str, operand: Array) -> Array:
    if kind not in UPDATES:
        raise invalid(f"Attribute 'update' is one of {list(UPDATES)}, unlike {kind!r}")
    if (combine := UPDATES[kind]) is None:
        return operand
    if operand.dtype.kind in "bO":
        raise invalid(f"{kind} needs numbers, not {dtype_name(operand.dtype)}")
    with np.errstate(all="ignore"):
        return np.asarray(combine(value, operand))


def _with_client(copy: Copy, client: int, sequence: int) -> dict[str, list[int]]:
    applied = dict(zip(copy.clients, copy.sequences, strict=True))
    applied.pop(client, None)
    applied[client] = sequence
    return {"clients": list(applied)[-MAX_CLIENTS:], "sequences": list(applied.values())[-MAX_CLIENTS:]}
