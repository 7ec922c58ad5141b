"""Which tasks should hold a variable in one epoch, and the next step towards that. No I/O."""

from collections.abc import Sequence
from functools import cached_property

from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Slot
from eagerfleet_proto.stubs.copies_pb2 import Copy


class View:
    """One epoch's `numpy` tasks, by incarnation. Nothing is computed until a variable needs it."""

    def __init__(self, membership: Membership) -> None:
        self.epoch = membership.epoch
        self.membership = membership
        self._chosen: dict[tuple[str, int], list[int]] = {}

    @cached_property
    def slots(self) -> dict[Task, Slot]:
        """The slots that can hold copies, whether or not they are filled now."""
        engine = self.membership.engine
        return {task: slot for task, slot in self.membership.slots.items() if engine(task) == "numpy"}

    @cached_property
    def living(self) -> dict[int, Task]:
        """The task of each running engine, by its incarnation. A successor counts under the task that it will take."""
        return {
            incarnation: task
            for task, slot in self.slots.items()
            for incarnation in (slot.incarnation, slot.successor_incarnation)
            if incarnation
        }

    def address(self, incarnation: int) -> str:
        """Where a living engine listens."""
        slot = self.slots[self.living[incarnation]]
        return slot.address if slot.incarnation == incarnation else slot.successor_address

    @cached_property
    def staying_slots(self) -> int:
        """How many of the slots are not being scaled away."""
        return sum(not slot.is_leaving for slot in self.slots.values())

    def leader(self, copy: Copy) -> int | None:
        """The first of a copy's holders that is alive, if any is."""
        return next((holder for holder in copy.holders if holder in self.living), None)

    def nearest_first(self, home: Task) -> list[int]:
        """All living tasks: the home, then the following tasks of its job, wrapping around, then other jobs."""

        def distance(incarnation: int) -> tuple[bool, str, int]:
            job, number = self.living[incarnation]
            return job != home.job, job, (number - home.number) % self.membership.jobs[job].size

        return sorted(self.living, key=distance)

    def wanted(self, copy: Copy) -> list[int]:
        """The holders that a copy should have, of which the first should lead.

        The successors of chosen tasks come on top of the copies asked for, so a planned replacement costs no copy.
        """
        chosen = self.chosen(copy)
        return [*chosen, *filter(None, (self.slots[self.living[each]].successor_incarnation for each in chosen))]

    def chosen(self, copy: Copy) -> list[int]:
        """The nearest tasks that stay, one for each copy, spread over as many nodes as possible."""
        key = (copy.home, copy.copies)
        if key not in self._chosen:
            first_on_node: dict[str, int] = {}
            others = []
            for incarnation in self.nearest_first(Task.parse(copy.home)):
                slot = self.slots[self.living[incarnation]]
                if slot.is_leaving or slot.incarnation != incarnation:
                    continue
                if first_on_node.setdefault(slot.node, incarnation) != incarnation:
                    others.append(incarnation)
            self._chosen[key] = [*first_on_node.values(), *others][: copy.copies]
        return self._chosen[key]

    def is_short(self, copy: Copy) -> bool:
        """Whether too few tasks run for the copies that the Cluster has room for. One is always needed."""
        return len(self.chosen(copy)) < min(copy.copies, max(self.staying_slots, 1))

    def is_placed(self, copy: Copy) -> bool:
        """Whether a copy has exactly the wanted holders, with the wanted leader."""
        wanted = self.wanted(copy)
        return not self.is_short(copy) and copy.holders[:1] == wanted[:1] and set(copy.holders) == set(wanted)

    def next_holders(self, copy: Copy) -> Sequence[int]:
        """The leader's next step, once all the present holders have the copy.

        Newcomers join at the back, and only the leader ever gives up its place. So whatever step is cut short,
        the survivors agree on their order.
        """
        holders, wanted = list(copy.holders), self.wanted(copy)
        grown = [each for each in holders if each in self.living] + [each for each in wanted if each not in holders]
        if grown != holders or self.is_short(copy) or self.is_placed(copy):
            return grown
        leader, *rest = holders
        return [*rest, leader] if leader in wanted else rest
