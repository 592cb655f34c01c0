-- Delete one row in a hundred and vacuum, :rounds times.
SELECT format('DELETE FROM t WHERE a %% 100 = %s', i), 'VACUUM (INDEX_CLEANUP ON) t'
FROM generate_series(1, :rounds) i \gexec
