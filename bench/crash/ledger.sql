-- Tables that differ from the ledger.  There must be none.
SELECT 'no such pair', name, tablename
FROM ledger FULL JOIN (SELECT * FROM pg_tables WHERE schemaname = 'churn') t ON name = tablename
WHERE name IS NULL OR tablename IS NULL;

-- A paused standby holds the locks of unfinished transactions for ever, so those tables must wait.
SELECT format('SELECT %L, count(*), sum(value), ''not'', %s, %s FROM churn.%1$I
               HAVING (count(*), sum(value)) IS DISTINCT FROM (%2$s, %3$s)', name, rows, total)
FROM ledger
WHERE NOT EXISTS (SELECT FROM pg_locks WHERE relation = to_regclass('churn.' || name)) \gexec
