\set aid random(50000 * :branches + 1, 100000 * :branches)
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
