-- Nine lookups to one update, on one in :spread of the pages, scattered over the table.
-- A page holds 55 accounts.
\set pages 100000 * :branches / 55
\set page permute(random(0, :pages / :spread - 1), :pages, 1)
\set aid 55 * :page + random(1, 55)
\if random(1, 10) > 1
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
\else
\set delta random(-5000, 5000)
WITH changed AS (UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid RETURNING aid)
INSERT INTO pgbench_history (aid, delta) SELECT aid, :delta FROM changed;
\endif
