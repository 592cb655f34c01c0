SELECT pg_prewarm('pgbench_accounts'), pg_prewarm('pgbench_accounts_pkey');
