"""Child processes that never outlive their parent."""

import ctypes
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from wardwatch.deploy.programs import Unavailable

_PR_SET_PDEATHSIG = 1


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Child:
    """Start it from the main thread: Linux ends a child when the thread that started it ends."""

    def __init__(
        self, name: str, command: Sequence[str], log: Path, environment: Mapping[str, str] | None = None
    ) -> None:
        self.name, self.log = name, log
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        with log.open("ab") as output:
            # A session of its own keeps Ctrl-C from it, so that the parent can stop its children in order.
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                cwd=log.parent,
                start_new_session=True,
                preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)),
            )

    def check(self) -> None:
        if self.process.poll() is not None:
            ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
            raise Unavailable(f"{self.name} exited with status {self.process.returncode}. {self.log} ends:\n{ending}")

    def wait_until(self, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise Unavailable(f"{self.name} was not ready within {seconds:g} seconds; see {self.log}")
            time.sleep(0.1)

    def stop(self, seconds: float = 15) -> None:
        self.process.terminate()
        try:
            self.process.wait(seconds)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):  # a second Ctrl-C means now
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
