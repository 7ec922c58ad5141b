"""The signals by which a user ends a local Cluster."""

import asyncio
import signal


class Signals:
    """Catches them from its creation on."""

    def __init__(self) -> None:
        # A shell's, for the first signal. Zero until there is one.
        self.exit_code = 0
        # Ctrl-C is meant for a program that shares the terminal, and which has had it too.
        self.is_interrupt_shared = False
        self._unread = asyncio.Semaphore(0)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, a hang-up stays ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._catch, number)

    async def next(self) -> int:
        """Waits for a signal that no earlier call has taken, and returns the exit code."""
        await self._unread.acquire()
        return self.exit_code

    def _catch(self, number: int) -> None:
        if number == signal.SIGINT and self.is_interrupt_shared:
            return
        self.exit_code = self.exit_code or 128 + number
        self._unread.release()
