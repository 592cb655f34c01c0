-- A table of :rows rows of 900 bytes, seven to a page.
CREATE TABLE t (a int, b int, c text) WITH (fillfactor = 80);
INSERT INTO t SELECT a, 0, repeat('x', 864) FROM generate_series(1, :rows) a;
ALTER TABLE t ADD PRIMARY KEY (a);
VACUUM (FREEZE, ANALYZE) t;
