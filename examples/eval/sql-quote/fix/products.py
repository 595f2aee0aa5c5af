"""Looks products up."""

import sqlite3


def price(database: sqlite3.Connection, name: str) -> int | None:
    row = database.execute("SELECT price FROM products WHERE name = ?", [name]).fetchone()
    return int(row[0]) if row else None
