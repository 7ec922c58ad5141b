"""Runs a program as data flow: an instruction runs once its inputs are there.

A branch that is not taken gets dead tensors, and passes them on without running. No thread waits for a tensor:
the thread that delivers one continues the run.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise, as_status
from eagerfleet_worker.numpy_engine.eager.context import Invocation
from eagerfleet_worker.numpy_engine.eager.functions.frames import Arrivals, Frame, Iteration, MergeArrivals, Results
from eagerfleet_worker.numpy_engine.eager.functions.graph import at_node
from eagerfleet_worker.numpy_engine.eager.functions.program import CONTROL, Instruction, Kind, Program

KERNEL, MERGE, PASS = Kind.KERNEL, Kind.MERGE, Kind.PASS
Job = tuple[Instruction, Iteration, Any]


def start(program: Program, arguments: Sequence[Any], invocation: Invocation) -> Promise[list[Any]]:
    """Runs as far as it can in this thread. A failure cancels the invocation's scope."""
    invocation.context.host.metrics.ops += program.size
    run = _Run(program, invocation)
    run.resume((program.start, run.root, list(arguments)))
    return run.done


class _Run:
    def __init__(self, program: Program, invocation: Invocation) -> None:
        self.done: Promise[list[Any]] = invocation.scope.bind(Promise())
        self.root = Iteration(None, 0)
        self.root.outstanding = 1
        self._invocation = invocation
        self._results: list[Any] = [None] * program.results
        # Finished instructions with their results. Any thread may append; all other state needs `_turn`.
        self._finished: deque[Job] = deque()
        self._turn = threading.Lock()
        # Runnable instructions with their inputs, and whether they are dead.
        self._ready: deque[tuple[Instruction, Iteration, Any, bool]] = deque()
        self._slow: list[Job] = []
        # How many instructions will report to `_finished`: receives, slow ones, and at first the start.
        self._away = 1

    def resume(self, *finished: Job) -> None:
        self._finished += finished
        del finished
        try:
            while self._finished and self._turn.acquire(blocking=False):
                try:
                    self._advance()
                    slow, self._slow = self._slow, []
                finally:
                    self._turn.release()
                self._share_out(slow)
        except Exception as error:
            self._invocation.scope.cancel(as_status(error))

    def _fail(self, error: Exception) -> None:
        self._invocation.scope.cancel(StatusError(Code.INTERNAL, f"The function's run failed: {error!r}"))

    def _share_out(self, slow: list[Job]) -> None:
        while slow:
            if len(slow) > 1 and not threads.is_crowded():
                threads.submit(partial(self._run_and_resume, slow.pop()), self._fail)
                continue
            if self._finished:
                threads.submit(self.resume, self._fail)
            self._run_slow(slow.pop())

    def _run_and_resume(self, job: Job) -> None:
        self._run_slow(job)
        self.resume()

    def _run_slow(self, job: Job) -> None:
        instruction, iteration, inputs = job
        try:
            self._invocation.scope.check()
            self._finished.append((instruction, iteration, instruction.detail(self._invocation, inputs)))
        except Exception as error:
            self._invocation.scope.cancel(at_node(instruction.name, as_status(error)))

    def _advance(self) -> None:
        scope, env = self._invocation.scope, self._invocation.context.env
        ready, finished = self._ready, self._finished
        while not scope.error:
            if ready:
                instruction, iteration, results, is_dead = ready.popleft()
                kind = instruction.kind
                try:
                    if kind is KERNEL or kind is PASS:
                        results = None if is_dead else results if kind is PASS else instruction.detail(env, results)
                        self._deliver(instruction, iteration, results)
                    elif not self._run_special(instruction, iteration, results, is_dead):
                        self._away += 1
                        continue
                except StatusError as error:
                    raise at_node(instruction.name, error) from None
            elif finished:
                instruction, iteration, results = finished.popleft()
                self._away -= 1
                self._deliver(instruction, iteration, results)
            else:
                if not self._away:
                    self._conclude()
                return
            iteration.outstanding -= 1
            if not iteration.outstanding and iteration.frame:
                self._retire(iteration.frame)
        finished.clear()

    def _conclude(self) -> None:
        for index, result in enumerate(self._results):
            if result is None:
                raise invalid(f"Retval[{index}] does not have a value")
        self.done.succeed(self._results)

    def _deliver(self, source: Instruction, iteration: Iteration, results: Results) -> None:
        arrivals = iteration.arrivals
        for consumer, slot, output in source.consumers:
            # A control edge carries no tensor, and is dead if its source is.
            value = results if slot == CONTROL or results is None else results[output]
            if consumer.kind is MERGE:
                self._deliver_to_merge(source, consumer, slot, value, iteration)
                continue
            if consumer.inputs + consumer.controls == 1:
                self._ready.append((consumer, iteration, [] if slot == CONTROL else [value], value is None))
                iteration.outstanding += 1
                continue
            arrived = arrivals.get(consumer) or arrivals.setdefault(consumer, Arrivals(consumer))
            if value is None:
                arrived.is_dead = True
            elif slot != CONTROL:
                arrived.inputs[slot] = value
            arrived.missing -= 1
            if not arrived.missing:
                del arrivals[consumer]
                self._ready.append((consumer, iteration, arrived.inputs, arrived.is_dead))
                iteration.outstanding += 1

    def _deliver_to_merge(
        self, source: Instruction, merge: Instruction, slot: int, value: Any, iteration: Iteration
    ) -> None:
        arrived = iteration.arrivals.get(merge) or iteration.arrivals.setdefault(merge, MergeArrivals(merge))
        if arrived.has_run:
            return
        if slot == CONTROL:
            arrived.controls -= 1
        elif value is None:
            # A loop that is entered dead has no later iteration to wait for.
            arrived.undecided = 0 if source.kind is Kind.ENTER else arrived.undecided - 1
        elif not arrived.results:
            arrived.results = [value, np.array(slot, np.int32)]
        if not arrived.controls and (arrived.results or arrived.undecided <= 0):
            self._ready.append((merge, iteration, arrived.results, not arrived.results))
            iteration.outstanding += 1
            arrived.has_run, arrived.results = True, None

    def _run_special(self, instruction: Instruction, iteration: Iteration, inputs: Any, is_dead: bool) -> bool:
        """False if the instruction will finish later."""
        context, scope, step_id, _ = self._invocation
        results = None if is_dead else inputs
        match instruction.kind:
            case Kind.RECEIVE:
                received = context.receive(step_id, iteration.key(instruction.detail), scope)
                received.add_done_callback(partial(self._on_received, instruction, iteration, is_dead))
                return False
            case Kind.SLOW if not is_dead:
                self._slow.append((instruction, iteration, inputs))
                return False
            case Kind.ENTER | Kind.EXIT | Kind.NEXT_ITERATION:
                self._cross(instruction, iteration, results)
                return True
            case Kind.SEND:
                value = None if is_dead else inputs[0]
                context.host.rendezvous.send(step_id, iteration.key(instruction.detail), value)
            case Kind.RESULT:
                self._results[instruction.detail] = inputs[0]
            case Kind.SWITCH if not is_dead:
                results = [None] * instruction.detail
                results[branch_index(inputs[1], instruction.detail)] = inputs[0]
            case Kind.TRIGGER:
                results = []
        self._deliver(instruction, iteration, results)
        return True

    def _on_received(self, instruction: Instruction, iteration: Iteration, is_dead: bool, done: Promise[Any]) -> None:
        if error := done.failure():
            self._invocation.scope.cancel(error)
        else:
            self.resume((instruction, iteration, None if is_dead or done.result() is None else [done.result()]))

    # Loops

    def _cross(self, instruction: Instruction, iteration: Iteration, results: Results) -> None:
        if instruction.kind is Kind.ENTER:
            self._enter(instruction, iteration, results)
            return
        frame = iteration.frame
        if not frame:
            raise invalid("The node is in no loop")
        if instruction.kind is Kind.EXIT:
            # Every iteration but the last reaches the exit dead, so that says nothing until the loop has ended.
            if not frame.exits.get(instruction):
                frame.exits[instruction] = results is not None
                if results is not None:
                    self._deliver(instruction, frame.parent, results)
        elif results is None:
            return
        elif iteration.number + 1 < frame.begun:
            self._deliver(instruction, frame.live[iteration.number + 1 - frame.live[0].number], results)
        else:
            frame.held_back.append((instruction, results))
            self._begin_iteration(frame)

    def _enter(self, instruction: Instruction, parent: Iteration, results: Results) -> None:
        loop, is_constant = instruction.detail
        frame = parent.children.get(loop.name)
        if not frame:
            frame = parent.children[loop.name] = Frame(loop, parent)
            parent.outstanding += 1
        if not frame.awaited_entrances:
            raise invalid(f"The loop {loop.name!r} is entered too often")
        frame.awaited_entrances -= 1
        if is_constant:
            frame.constants.append((instruction, results))
        for iteration in frame.live if is_constant else [frame.live[0]]:
            self._deliver(instruction, iteration, results)
        self._retire(frame)

    def _begin_iteration(self, frame: Frame) -> None:
        if frame.held_back and len(frame.live) < frame.loop.parallel_iterations:
            iteration = Iteration(frame, frame.begun)
            frame.begun += 1
            frame.live.append(iteration)
            for instruction, results in frame.held_back + frame.constants:
                self._deliver(instruction, iteration, results)
            frame.held_back.clear()

    def _retire(self, frame: Frame | None) -> None:
        """Ends the iterations that are over, oldest first, and then the loop if none is left."""
        while frame:
            while frame.live and not frame.live[0].outstanding and not frame.awaited_entrances:
                frame.live.popleft()
                self._begin_iteration(frame)
            if frame.live:
                return
            parent = frame.parent
            for instruction, has_passed in frame.exits.items():
                if not has_passed:
                    self._deliver(instruction, parent, None)
            del parent.children[frame.loop.name]
            parent.outstanding -= 1
            frame = parent.frame


def branch_index(selector: Any, count: int) -> int:
    """Which of `count` ways a predicate or an index chooses. An index that is out of range means the last."""
    if not isinstance(selector, np.ndarray) or selector.ndim or selector.dtype.kind not in "bi":
        raise invalid("A branch must be chosen by a scalar, which is a bool or an integer")
    index = int(selector)
    return index if 0 <= index < count else count - 1
