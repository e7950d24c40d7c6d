"""Opening the queue that an import reads. It is left as it is."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

from otel_gate.store import QueueError, QueueSettingError, engine_for, is_redis
from otel_gate.store.database import T, Transaction
from otel_gate.store.importing import CurrentFormat, Source
from otel_gate.store.older.common import REDIS_PREFIX
from otel_gate.store.older.format_1 import RedisFormat1
from otel_gate.store.older.format_2 import RedisFormat2
from otel_gate.store.older.upgrade import SOURCES
from otel_gate.store.sqlite import SqliteTransaction, path_of, set_up
from otel_gate.store.sqlite_file import QueueFile

TIMEOUT_SECONDS = 30.0
_REDIS_FORMATS = {b"1": RedisFormat1, b"1 to 2": RedisFormat1, b"2": RedisFormat2}  # a migration left the old keys


@contextmanager
def open_source(location: str) -> Iterator[Source]:
    if is_redis(location):
        with _redis_source(location) as source:
            yield source
        return
    if not location.startswith(("postgresql://", "postgres://")):
        if not os.path.lexists(path := path_of(location)) and re.search("://|[@=]", location):  # it may hold a password
            raise QueueSettingError("the source is neither a file nor a redis://, rediss:// or postgresql:// URL")
        with closing(file := QueueFile(path.resolve(), "read", set_up)):

            def read(work: Callable[[Transaction], T]) -> T:
                return file.run(lambda db: work(SqliteTransaction(db)), writes=False)

            if file.is_older:
                yield SOURCES[read(lambda tx: tx.row("SELECT * FROM pragma_user_version")[0])](str(path), read)
                return
    with closing(engine_for(location)(location, "read")) as database:
        while database.upgrade_some():
            pass
        yield CurrentFormat(database.name, database.read)


@contextmanager
def _redis_source(url: str) -> Iterator[Source]:
    """A wrong URL is never quoted: any part may be a password."""
    try:
        import redis
    except ModuleNotFoundError as error:
        raise QueueSettingError("reading Redis needs the redis extra: pip install 'otel-gate[redis]'") from error
    try:
        parts = urlsplit(url)
        database = parts.path.strip("/") or "0"
        if not parts.hostname or not database.isdecimal() or "@" in parts.query + parts.fragment:
            raise ValueError
        options: dict[str, Any] = {"ssl_check_hostname": True} if parts.scheme == "rediss" else {}  # off before 6.0
        client = redis.Redis.from_url(url, protocol=2, socket_timeout=TIMEOUT_SECONDS, **options)
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # refuses an unknown option, without connecting
    except (ValueError, TypeError, redis.RedisError):
        raise QueueSettingError(
            "the source's URL is not redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] with redis-py's options; "
            "percent-encode any / ? # or @ in the password"
        ) from None
    name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{database}"
    try:
        with client:
            version: Any = client.get(f"{REDIS_PREFIX}:version")
            if version not in _REDIS_FORMATS:
                raise QueueError(f"{name} holds no otel-gate queue" + " that this release reads" * bool(version))
            yield _REDIS_FORMATS[version](name, client)
    except redis.AuthenticationError as error:
        raise QueueError(f"the queue {name} refused the user name or password") from error
    except redis.RedisError as error:
        # A server that does not know a command quotes its arguments, which can be a password.
        raise QueueError(f"the queue {name} cannot be read ({str(error).partition(', with args')[0]})") from error
