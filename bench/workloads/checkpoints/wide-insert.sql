INSERT INTO t VALUES (repeat('x', 7000));
