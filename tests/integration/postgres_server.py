"""A real PostgreSQL server on loopback. `POSTGRES_HOME` names another installation."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg
import trustme

from tests.integration.programs import TOOLS, free_port

PASSWORD = "hunter2/@#"
_USER = {"user": "nobody"} if os.getuid() == 0 else {}  # it will not run as root
_numbers = itertools.count()


class PostgresServer:
    """`with PostgresServer() as server:` gives `server.new_database()`. Port and data last over kill() and start()."""

    def __init__(self, *, tls=False, standby_of=None, **settings):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="postgres"))
        self._programs = Path(os.environ.get("POSTGRES_HOME") or TOOLS / "postgres").resolve() / "bin"
        self._data, self._query = self.folder / "data", ""
        self._settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""} | settings
        (self.folder / "password").write_text(PASSWORD)
        if tls:
            authority, certificate = trustme.CA(), self.folder / "server.pem"
            authority.cert_pem.write_to_path(self.folder / "ca.pem")
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
            certificate.chmod(0o600)
            self._settings |= {"ssl": "on", "ssl_cert_file": certificate, "ssl_key_file": certificate}
            self._query = f"?sslmode=verify-full&sslrootcert={self.folder / 'ca.pem'}"
        for path in (self.folder, *self.folder.iterdir()) if _USER else ():
            shutil.chown(path, **_USER)
        if standby_of:
            self._run("pg_basebackup", "-D", self._data, "-R", "-c", "fast", "-d", standby_of.url())
        else:
            options = ["-U", "gate", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--no-locale", "-N"]
            self._run("initdb", "-D", self._data, *options)

    def url(self, database="postgres"):
        return f"postgresql://gate:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{database}{self._query}"

    def new_database(self):
        self.execute(f"CREATE DATABASE {(name := f'queue_{next(_numbers)}')}")
        return self.url(name)

    def execute(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as db:
            reply = db.execute(statement)
            return reply.fetchall() if reply.description else None

    def start(self, **more):
        settings = [f"--{name}={value}" for name, value in (self._settings | more).items()]
        with (log := self.folder / "server.log").open("ab") as output:
            command = [self._programs / "postgres", "-D", self._data, *settings]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output, **_USER)
        deadline = time.monotonic() + 60
        while True:
            try:
                self.execute("SELECT 1")
                return self
            except psycopg.OperationalError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    self.kill()
                    raise RuntimeError(f"postgres did not start:\n{log.read_text()}") from None
                time.sleep(0.05)

    def processes(self):
        with suppress(psutil.NoSuchProcess):
            return [main := psutil.Process(self.process.pid), *main.children()]
        return []

    def send(self, number):
        """To the server and to the process of each connection."""
        for process in (processes := self.processes()):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return processes

    def kill(self):
        """As a power cut would."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)  # so that it starts no more processes
            children = self.send(signal.SIGKILL)[1:]
            self.process.wait()
            while any(_is_running(child) for child in children):
                time.sleep(0.01)

    @contextmanager
    def frozen(self):
        """It accepts connections, and answers nothing."""
        self.process.send_signal(signal.SIGSTOP)
        self.send(signal.SIGSTOP)
        try:
            yield
        finally:
            self.send(signal.SIGCONT)

    def probe(self, command):
        """The exit code of a container's health check, when it is aimed at this server."""
        program, *arguments = (str(self.port) if word == "5432" else word for word in command)
        return subprocess.run([self._programs / program, *arguments], capture_output=True).returncode

    def files_with(self, text):
        """Among those of tables, indexes and catalogs. The write-ahead log is not one of them."""
        self.execute("CHECKPOINT")
        return [path.name for path in self._data.glob("base/*/*") if text.encode() in _content_of(path)]

    def _run(self, program, *arguments):
        done = subprocess.run([self._programs / program, *arguments], cwd=self.folder, capture_output=True, **_USER)
        assert done.returncode == 0, done.stderr.decode()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)  # unlike a kill, this frees its shared memory
            self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


def on_both(first, second):
    """A URL that names two servers."""
    return first.url().replace(f":{first.port}/", f":{first.port},127.0.0.1:{second.port}/")


def _content_of(path):
    """The server removes files as it runs, such as its cache of the catalog."""
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""


def _is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
