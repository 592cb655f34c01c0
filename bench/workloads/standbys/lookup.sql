\set key random(1, :rows)
SELECT b FROM t WHERE a = :key;
