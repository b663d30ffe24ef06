"""The engine, transactions and the write lock."""
