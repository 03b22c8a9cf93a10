"""TLS with SASL to Kafka, and TLS with an ACL to Redis, on servers of their own."""

import stat

import psutil
import pytest
import redis
import trustme
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from benchmarks.cluster import Cluster
from tests.helpers import PNEUMONIA, recent, wardwatch, write_lines
from wardwatch.deploy.processes import free_ports
from wardwatch.deploy.services import local_settings, running_services
from wardwatch.stream.live import clients
from wardwatch.stream.settings import Settings

SECRET = "hunter2hunter2"
# The rights that docs/operations.md asks for.
RIGHTS = "~trial* +@read +@write +@scripting +@transaction +@connection +info -flushall -flushdb"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA(key_type=trustme.KeyType.RSA)
    server = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    key = load_pem_private_key(server.private_key_pem.bytes(), None).private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    )
    (folder / "server.pem").write_bytes(key + server.cert_chain_pems[0].bytes())
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "stranger.pem")
    kafka_port, redis_port = free_ports(2)
    login = "org.apache.kafka.common.security"
    plain = f'{login}.plain.PlainLoginModule required user_ward="{SECRET}";'
    kafka = {
        "listeners": f"SASL_SSL://127.0.0.1:{kafka_port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "server.pem"),
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": plain,
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{login}.scram.ScramLoginModule required;",
    }
    lines = [f"tls-port {redis_port}", "tls-auth-clients no", f"user ward on >{SECRET} {RIGHTS}"]
    lines += [f"tls-{kind}-file {folder / 'server.pem'}" for kind in ("cert", "key")]
    with running_services(folder / "data", Settings(), kafka, lines) as services:
        with clients.admin(local_settings(Settings(), services)) as admin:
            admin.alter_user_scram_credentials(
                [UserScramCredentialUpsertion("ward", ScramMechanism.SCRAM_SHA_512, SECRET)]
            )
        yield services, folder, {
            "BROKER": f"127.0.0.1:{kafka_port}",
            "REDIS_URL": f"rediss://ward:{SECRET}@127.0.0.1:{redis_port}/0?ssl_ca_certs={folder / 'ca.pem'}",
            "KAFKA__SECURITY_PROTOCOL": "SASL_SSL",
            "KAFKA__USERNAME": "ward",
            "KAFKA__PASSWORD": SECRET,
            "KAFKA__CA_FILE": str(folder / "ca.pem"),
        }  # fmt: skip


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_every_command_that_connects_works_over_tls_with_a_login(secured, tmp_path, mechanism):
    services, _, variables = secured
    with Cluster(services, tmp_path, KAFKA__SASL_MECHANISM=mechanism, **variables) as cluster:
        run = {"environment": cluster.environment}
        worker = cluster.start()
        wardwatch(
            "publish", write_lines(tmp_path / "forms.jsonl", [recent("admission", 1, PNEUMONIA)]), "--backfill", **run
        )
        cluster.settle()
        assert '"patient_id":"p"' in wardwatch("tail", "cases", "--no-follow", **run)
        assert "no such alert" in wardwatch("acknowledge", "p", "none", fails=True, **run)
        worker.stop()
        assert worker.process.returncode == 0
        commands = (["export", "--out", "a.jsonl"], ["redrive"], ["rebuild"], ["erase", "p"])
        said = [wardwatch(*command, **run).split()[:2] for command in commands]
        assert said == [["Wrote", "1"], ["Sent", "0"], ["Rebuilt", "1"], ["Erased."]]
        assert SECRET not in cluster.logs()


def test_a_wrong_password_or_a_strangers_certificate_fails_clearly_and_prints_no_secret(secured, tmp_path):
    services, folder, variables = secured
    with Cluster(services, tmp_path, **variables) as cluster:
        for name, value, server in [
            ("KAFKA__PASSWORD", SECRET + "x", "Kafka at"),
            ("KAFKA__CA_FILE", str(folder / "stranger.pem"), "Kafka at"),
            ("REDIS_URL", variables["REDIS_URL"].replace(SECRET, SECRET + "x"), "Redis at"),
            ("REDIS_URL", variables["REDIS_URL"].replace("ca.pem", "stranger.pem"), "Redis at"),
        ]:
            said = wardwatch("worker", environment=cluster.environment | {f"WARDWATCH_{name}": value}, fails=True)
            assert server in said and SECRET not in said


def test_local_services_are_private_and_everything_listens_on_loopback(services, cluster):
    worker = cluster.start().ready()
    for child in (services.kafka, services.redis, worker):
        listening = [c.laddr.ip for c in psutil.Process(child.process.pid).net_connections() if c.status == "LISTEN"]
        assert listening and set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (services.folder, services.folder / "env")] == [0o700, 0o600]
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", services.redis_port, retry=None).ping()
