"""Real `numpy` engines without an operator: this plays their agents, and keeps their membership."""

import os
import queue
import secrets
import signal
import socket
import subprocess
import sys
import threading

from eagerfleet_hooks import channel
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Job, Slot
from eagerfleet_runtime.reservation import Reservation
from tests.support.waiting import eventually


class Engine:
    """One member: a port, and the engine process that serves it."""

    def __init__(self, *, file_roots=(), kernel_modules=(), env=None):
        self.member = f"member-{secrets.token_hex(4)}"
        self._options = {"file_roots": [str(root) for root in file_roots], "kernel_modules": list(kernel_modules)}
        self._env = env or {}
        self._reservation = Reservation("127.0.0.1")
        self.port = self._reservation.port
        self.address = f"127.0.0.1:{self.port}"
        self.start()

    def start(self):
        """Starts a new incarnation on the same port, and does not wait for it."""
        self.incarnation = secrets.randbits(64) or 1
        self.is_serving, self.settled = False, 0
        self._metrics = queue.Queue()
        self._link, theirs = socket.socketpair()
        self._tell(channel.Configure("127.0.0.1", self.port, self.incarnation, self.member, **self._options))
        link = {channel.DESCRIPTOR: str(theirs.fileno())}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "eagerfleet_worker.numpy_engine"],
                env=os.environ | self._env | link,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
            )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        try:
            with self._link.makefile("rb") as lines:
                for message in map(channel.decode, lines):
                    match message:
                        case channel.Serving():
                            self.is_serving = True
                        case channel.Settled(epoch):
                            self.settled = epoch
                        case channel.Metrics(text):
                            self._metrics.put(text)
        except ConnectionResetError:
            pass

    def _tell(self, message):
        self._link.sendall(channel.encode(message))

    def wait_until_serving(self):
        eventually(lambda: self.is_serving or self.process.poll() is not None, what="the engine to serve", pause=0.002)
        assert self.is_serving, f"the engine exited with {self.process.returncode}"
        return self

    def seat(self, membership, task, peer_key=b"k" * 32):
        update = membership.changes_since(Membership()).SerializeToString()
        self._tell(channel.Update(update, str(task or ""), peer_key))

    def metrics(self):
        self._tell(channel.AskMetrics())
        return self._metrics.get(timeout=60)

    def hang_up(self):
        """What the engine sees when its agent dies."""
        self._link.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOWAIT)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._listener.join(60)
        self._link.close()

    def close(self):
        self.kill()
        self._reservation.close()


class Engines:
    """`with Engines(worker=2, ps=1) as fleet:`, and `fleet["ps/0"]` is an Engine. Options are those of Engine."""

    def __init__(self, *, file_roots=(), kernel_modules=(), env=None, **sizes):
        self._options = {"file_roots": file_roots, "kernel_modules": kernel_modules, "env": env}
        self.peer_key = secrets.token_bytes(32)
        self.membership = Membership(uid=secrets.token_hex(8))
        self.holders = {}
        self._started = []
        try:
            self.scale(**sizes)
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __getitem__(self, name):
        return self.holders[Task.parse(name)]

    @property
    def addresses(self):
        return {task: engine.address for task, engine in sorted(self.holders.items())}

    @property
    def cluster(self):
        """The addresses by job, as `tf.train.ClusterSpec` takes them."""
        jobs = {}
        for task, address in self.addresses.items():
            jobs.setdefault(task.job, []).append(address)
        return jobs

    def spare(self):
        self._started.append(Engine(**self._options))
        return self._started[-1]

    def publish(self, leaving=(), vacant=()):
        """Seats every holder that lives in a new epoch, and returns that. Wait for `Engine.settled` if it matters."""
        living = {
            task: engine
            for task, engine in self.holders.items()
            if engine.process.poll() is None and str(task) not in vacant
        }
        slots = {
            task: Slot(
                job=task.job,
                index=task.number,
                address=engine.address,
                member=engine.member if task in living else "",
                incarnation=engine.wait_until_serving().incarnation if task in living else 0,
                is_leaving=str(task) in leaving,
            )
            for task, engine in self.holders.items()
        }
        jobs = {name: Job(name=name, engine="numpy", size=len(tasks)) for name, tasks in self.cluster.items()}
        self.membership = Membership(self.membership.uid, self.membership.epoch + 1, jobs, slots)
        for task, engine in living.items():
            engine.seat(self.membership, task, self.peer_key)
        return self.membership

    def scale(self, **sizes):
        for task in [task for task in self.holders if task.number >= sizes.get(task.job, task.number + 1)]:
            self.holders.pop(task).kill()
        for task in (Task(job, number) for job, size in sizes.items() for number in range(size)):
            if task not in self.holders:
                self.holders[task] = self.spare()
        return self.publish()

    def restart(self, name):
        """A new incarnation at the same address."""
        self[name].kill()
        self[name].start()
        return self.publish()

    def replace(self, name):
        """A new member at another address. The old one is left as it is: alive, frozen or dead."""
        self.holders[Task.parse(name)] = self.spare()
        return self.publish()

    def close(self):
        for engine in self._started:
            engine.close()
