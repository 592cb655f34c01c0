\set pause random(0, 500)
\sleep :pause ms
CHECKPOINT;
