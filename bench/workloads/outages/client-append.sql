-- Copy a row that was loaded to the end of the table.
\set key random(1, :rows)
INSERT INTO t SELECT :rows + nextval('appended'), b, c FROM t WHERE a = :key;
