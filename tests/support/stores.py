"""Faults that are planted in a real database."""

from contextlib import contextmanager


@contextmanager
def refusing(sql, url, text):
    """The store refuses each entry that holds `text`."""
    if url.startswith("sqlite"):
        sql(
            f"create trigger refuse before insert on andy_entries when instr(new.data, '{text}')"
            " begin select raise(abort, 'refused'); end"
        )
        yield
        sql("drop trigger refuse")
    else:
        check = f"check (strpos(data, '{text}') = 0) not valid"
        sql(f"alter table andy_entries add constraint refuse {check}")
        yield
        sql("alter table andy_entries drop constraint refuse")
