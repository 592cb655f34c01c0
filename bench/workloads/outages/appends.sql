INSERT INTO t SELECT g, g, g, g FROM (SELECT nextval('batch') * 2000 AS first) b, generate_series(first, first + 1999) g;
