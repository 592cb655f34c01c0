-- Run :statements with each $i from 1 to :times.  Each is a transaction of its own.
SELECT replace(statement, '$i', i::text)
FROM generate_series(1, :times) i, string_to_table(:'statements', ';') WITH ORDINALITY s(statement, n)
ORDER BY i, n \gexec
