from tests.sessions.conftest import engine, replica, sql, url  # noqa: F401
