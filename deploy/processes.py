"""Child processes that never outlive their parent."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from wardwatch.deploy.programs import Unavailable

_PR_SET_PDEATHSIG = 1


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def local_get(port: int, path: str) -> str | None:
    """None unless the answer is a success."""
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}", timeout=5) as response:
            return response.read().decode()
    except OSError:
        return None


def without_settings() -> dict[str, str]:
    """This process's environment, less anything that could point a child at a real site."""
    return {name: value for name, value in os.environ.items() if not name.startswith("WARDWATCH_")}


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


class Command(Child):
    """A `wardwatch` command, with a log of its own in `folder`."""

    def __init__(
        self, arguments: Sequence[object], folder: Path, environment: Mapping[str, str], module: str = "wardwatch.cli"
    ) -> None:
        log = folder / f"{arguments[0]}-{len(list(folder.glob('*.log')))}.log"
        super().__init__(f"the {arguments[0]}", [sys.executable, "-m", module, *map(str, arguments)], log, environment)
