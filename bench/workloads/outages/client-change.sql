\set key random(1, :rows)
SELECT change(:key);
