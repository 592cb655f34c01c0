-- A table of :rows rows.  If :width is not 0, each has a text of :min_width to :width bytes.
SELECT setseed(0), :width > 0 AS wide \gset
\if :wide
CREATE TABLE t (a int, b int, c text) WITH (fillfactor = 85);
INSERT INTO t SELECT a, 0, repeat('x', random(:min_width, :width)) FROM generate_series(1, :rows) a;
\else
CREATE TABLE t (a int, b int) WITH (fillfactor = 85);
INSERT INTO t SELECT a, 0 FROM generate_series(1, :rows) a;
\endif
ALTER TABLE t ADD PRIMARY KEY (a);
VACUUM (FREEZE, ANALYZE) t;
