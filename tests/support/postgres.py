"""A real PostgreSQL of the tests' own, on loopback."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile

import psycopg


def programs():
    found = [shutil.which("initdb"), *glob.glob("/usr/lib/postgresql/*/bin/initdb")]
    return next((os.path.dirname(os.path.realpath(path)) for path in found if path), None)


class Postgres:
    def __init__(self, *, fsync=True):
        self._fsync = "on" if fsync else "off"
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._databases = 0

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="andy-postgres-")
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self._port = spare.getsockname()[1]
        self._run(
            "initdb",
            "--no-sync",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "-U",
            "andy",
            "data",
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync={self._fsync}"
        if self._fsync == "off":  # it would visit every database that a test has left, each minute
            options += " -c autovacuum=off"
        self._run("pg_ctl", "start", "--wait", "-D", "data", "-l", "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "-D", "data", "--mode=immediate")

    def new_database(self):
        self._databases += 1
        server = f"postgresql://andy@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            # Copying the files is quicker than logging each page, unless they must be synced.
            copies = self._fsync == "off" and connection.info.server_version >= 150_000
            connection.execute(
                f"create database db{self._databases}" + " strategy file_copy" * copies
            )
        return f"{server}/db{self._databases}"

    def _run(self, program, *arguments):
        command = [os.path.join(programs(), program), *arguments]
        subprocess.run(
            command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL
        )
