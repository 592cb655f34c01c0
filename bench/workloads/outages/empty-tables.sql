-- :tables empty tables.  With its primary key and TOAST table, each has four files.
SELECT format('CREATE TABLE t%s (a int PRIMARY KEY, b text)', i)
FROM generate_series(1, :tables) i \gexec
