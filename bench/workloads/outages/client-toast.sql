-- It reads the wide value but keeps it, or a minute of clients would write gigabytes.
\set key random(1, :rows)
UPDATE t SET b = b + 1 WHERE a = :key RETURNING md5(c);
