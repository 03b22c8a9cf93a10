"""Finding Java, Kafka and Redis, and fetching whichever is missing into the user's cache."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from wardwatch.models.errors import UserError

log = logging.getLogger(__name__)

KAFKA_VERSION = "4.4.0"
_JAVA_VERSION = 17
_REDIS_VERSION = 7


class Unavailable(UserError):
    """A program that this machine neither has nor can get."""


def cache_folder() -> Path:
    folder = Path(os.environ.get("WARDWATCH_CACHE") or user_cache_path("wardwatch")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def redis_server() -> str:
    return _on_path("redis-server", "--version", r"v=(\d+)", _REDIS_VERSION) or from_conda(
        f"redis-server>={_REDIS_VERSION}", "redis-server"
    )


def java() -> str:
    """The system's comes first, because it knows the site's certificates."""
    return _on_path("java", "-version", r'version "(\d+)', _JAVA_VERSION) or from_conda(
        f"openjdk>={_JAVA_VERSION},<22", "java"
    )


def kafka_jars() -> Path:
    folder = cache_folder() / f"kafka-{KAFKA_VERSION}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            log.info("getting Apache Kafka %s with Maven", KAFKA_VERSION)
            partial = folder.with_name(folder.name + "-partial")
            partial.mkdir(exist_ok=True)
            pom = shutil.copy(Path(__file__).with_name("kafka-pom.xml"), partial)
            maven = shutil.which("mvn") or from_conda("maven", "mvn")
            options = f"-Dkafka.version={KAFKA_VERSION}", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"
            environment = dict(os.environ)
            if not shutil.which("java"):
                environment["JAVA_HOME"] = str(Path(java()).resolve().parent.parent)
            command = [maven, "-q", "-B", "-f", str(pom), "dependency:copy-dependencies", *options]
            done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=partial)
            if done.returncode:
                first_line = re.sub(r"\x1b\[\d*m", "", done.stdout + done.stderr).strip().partition("\n")[0]
                raise Unavailable(f"Maven could not get Apache Kafka {KAFKA_VERSION}: {first_line[:400]}")
            partial.rename(folder)
    return folder


def _on_path(name: str, option: str, pattern: str, major: int) -> str | None:
    if path := shutil.which(name):
        done = subprocess.run([path, option], capture_output=True, text=True)
        if (version := re.search(pattern, done.stdout + done.stderr)) and int(version[1]) >= major:
            return path
    return None


def from_conda(package: str, program: str) -> str:
    prefix = cache_folder() / f"conda-{program}"
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            import rattler

            async def install() -> None:
                records = await rattler.solve(
                    ["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect()
                )
                await rattler.install(records, prefix, show_progress=False)

            log.info("getting %s from conda-forge", package)
            try:
                asyncio.run(install())
            except Exception as error:  # its errors share no base class
                raise Unavailable(
                    f"there is no suitable {program} on PATH, and conda-forge failed: {str(error)[:300]}"
                ) from None
            (prefix / "complete").touch()
    return str(prefix / "bin" / program)
