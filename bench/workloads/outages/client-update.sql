\set key random(1, :rows)
UPDATE t SET b = b + 1 WHERE a = :key;
