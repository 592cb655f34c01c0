-- Change :percent pages in a hundred: scattered ones, but the same in every run.
UPDATE t SET b = b + 1 WHERE (hashint4(a) & 65535) % 100 < :percent;
