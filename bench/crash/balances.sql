-- Rows that are missing, or whose balance is not the sum of their history.  There must be none.
SELECT 'account', id, balance, total
FROM generate_series(1, 60000) id
     FULL JOIN accounts USING (id)
     FULL JOIN (SELECT account, sum(delta) FROM history GROUP BY 1) h (id, total) USING (id)
WHERE balance IS DISTINCT FROM coalesce(total, 0)
UNION ALL
SELECT 'teller', id, balance, total
FROM generate_series(1, 100) id
     FULL JOIN tellers USING (id)
     FULL JOIN (SELECT teller, sum(delta) FROM history GROUP BY 1) h (id, total) USING (id)
WHERE balance IS DISTINCT FROM coalesce(total, 0)
LIMIT 5;
