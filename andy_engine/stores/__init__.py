"""Journals in SQLite or PostgreSQL. SQLAlchemy is imported only when a store is used."""
