-- A table of :rows rows, each on a page of its own.  The pages are mostly empty, which keeps
-- their images in the WAL small.
CREATE TABLE t (a int, b int, c text) WITH (fillfactor = 10);
INSERT INTO t SELECT a, 0, repeat('x', 400) FROM generate_series(1, :rows) a;
ALTER TABLE t ADD PRIMARY KEY (a);
VACUUM (FREEZE, ANALYZE) t;
