"""A PostgreSQL server of the test's own, on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.needs import free_port, program


class Postgres:
    def __enter__(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        self._bin = debian[-1] if debian else Path(program("pg_ctl")).parent
        self._folder = Path(tempfile.mkdtemp())
        # The server refuses to run as root.
        self._user = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self._port = free_port()
        self.url = f"postgresql://cad@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--username=cad", "--auth=trust", "--no-sync", "--encoding=UTF8")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(check=False)
        shutil.rmtree(self._folder)

    def holds(self, text):
        """Whether the file of any table or index of the public schema has this text."""
        files = "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("CHECKPOINT")
            rows = connection.execute(f"{files} WHERE relnamespace = 'public'::regnamespace")
            return any(text.encode() in content for (content,) in rows)

    def start(self):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self, check=True):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate", check=check)

    def _run(self, name, *arguments, check=True):
        command = [self._bin / name, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, stdout=subprocess.DEVNULL, check=check)
