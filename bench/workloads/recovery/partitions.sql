CREATE TABLE t (a int PRIMARY KEY, b int) PARTITION BY HASH (a);
SELECT format('CREATE TABLE t%s PARTITION OF t FOR VALUES WITH (MODULUS %s, REMAINDER %1$s)',
              i, :partitions)
FROM generate_series(0, :partitions - 1) i \gexec
