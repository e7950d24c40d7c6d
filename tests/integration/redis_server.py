"""A real redis-server on loopback. `REDIS_SERVER` names another program, such as valkey-server."""

import os
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

import redis
import trustme

from tests.integration.programs import free_port


class RedisServer:
    """`with RedisServer(folder) as server:` gives `server.url`. It keeps its port and data over kill() and start()."""

    def __init__(self, folder, *options, password=None, tls=False):
        self.folder = Path(folder)
        self.port = free_port()
        self.options = ["--appendonly", "yes", "--appendfsync", "always", "--save", "", *options]
        credentials = f":{quote(password, safe='')}@" if password else ""
        self.url = f"redis{'s' * tls}://{credentials}127.0.0.1:{self.port}/0"
        if password:
            self.options += ["--requirepass", password]
        if tls:
            authority = trustme.CA()
            ca, certificate = self.folder / "ca.pem", self.folder / "server.pem"
            authority.cert_pem.write_to_path(ca)
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
            self.options += ["--port", "0", "--tls-port", str(self.port), "--tls-auth-clients", "no"]
            self.options += ["--tls-cert-file", str(certificate), "--tls-key-file", str(certificate)]
            self.url += f"?ssl_ca_certs={ca}"
        else:
            self.options += ["--port", str(self.port)]

    def start(self):
        log = self.folder / "redis.log"
        program = os.environ.get("REDIS_SERVER", "redis-server")
        self.process = subprocess.Popen(
            [program, "--bind", "127.0.0.1", "--dir", str(self.folder), "--logfile", str(log), *self.options]
        )
        deadline = time.monotonic() + 30
        while True:
            try:
                self.command("PING")
                return self
            except redis.RedisError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    self.kill()
                    raise RuntimeError(f"{program} did not start:\n{log.read_text()}") from None
                time.sleep(0.02)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def command(self, *words):
        with redis.Redis.from_url(self.url, protocol=2) as client:
            return client.execute_command(*words)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
