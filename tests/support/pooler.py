"""A real PgBouncer in transaction mode, on a Unix socket."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.needs import need


@contextmanager
def pooler(url):
    """Yields the URL of the same database through two shared connections."""
    program = need(shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer"), "PgBouncer")
    address, user = urlsplit(url), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        Path(folder, "users").write_text('"andy" ""')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={address.port}\n[pgbouncer]\n"
            f"unix_socket_dir = {folder}\nauth_type = trust\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\n"
        )
        with subprocess.Popen([program, "-q", "ini"], cwd=folder, user=user) as process:
            try:
                while not Path(folder, ".s.PGSQL.6432").exists():
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.01)
                yield f"postgresql://andy@{address.path}?host={folder}&port=6432"
            finally:
                process.kill()
