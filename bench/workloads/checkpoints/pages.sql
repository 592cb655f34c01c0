-- :pages pages of one row each, spread over :tables tables in :tablespaces tablespaces.
SELECT format('CREATE TABLESPACE space%s LOCATION %L', i, '')
FROM generate_series(0, :tablespaces - 1) i \gexec
CREATE TABLE t (part int, a int, b int, c char(500)) PARTITION BY LIST (part);
SELECT format('CREATE TABLE t%s PARTITION OF t FOR VALUES IN (%1$s)
               WITH (fillfactor = 10) TABLESPACE space%s', i, i % :tablespaces)
FROM generate_series(0, :tables - 1) i \gexec
INSERT INTO t SELECT a % :tables, a, 0, '' FROM generate_series(1, :pages) a;
VACUUM (FREEZE, ANALYZE) t;
